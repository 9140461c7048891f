"""Questions that come with a document or a context, and with answers as text."""
