"""A collection of pages: its files, its index, and the passages that a question retrieves."""
