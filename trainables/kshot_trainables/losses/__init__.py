"""Extra losses, which shape the backbone and play no part in a test."""
