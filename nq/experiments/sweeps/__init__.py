"""Searches over gin settings."""
