"""Prototypes: a class's support features to one vector."""
