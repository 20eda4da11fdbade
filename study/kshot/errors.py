class InputError(Exception):
    """Bad input, found before any training. The message names the file, the key or class, and the remedy."""
