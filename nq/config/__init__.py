"""Settings: the gin-configurable parts, built from gin text and written back to it."""
