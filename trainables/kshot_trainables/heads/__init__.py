"""Heads: a score for each query and known class."""
