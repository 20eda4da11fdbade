"""Augmenters: more support features, generated from the few that a class has."""
