"""What gin files describe: a recipe, an ensemble or a search, and how they are loaded."""
