"""Questions about a user's own pages, answered as text."""
