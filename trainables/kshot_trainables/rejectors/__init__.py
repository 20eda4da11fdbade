"""Rejectors: whether a query belongs to any known class."""
