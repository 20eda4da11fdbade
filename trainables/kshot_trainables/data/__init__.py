"""Data sets: read from the user's files, decoded once into a uint8 cache."""
