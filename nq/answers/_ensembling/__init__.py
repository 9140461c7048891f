"""The arrays behind combining and behind the search for weights."""
