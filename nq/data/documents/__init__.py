"""Saved web pages and plain text to words and candidates."""
