"""Data, parts, training and evaluation: all that one trial runs."""
