"""Recipes side by side: their runs, their table and its plot."""
