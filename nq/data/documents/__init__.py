"""Saved web pages, Markdown and plain text to words and candidates."""
