"""A run: its stages, and the runner that carries them out."""
