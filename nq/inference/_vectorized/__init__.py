"""The shipped heads and decoders again, for all of a page's windows at once.

The parts' own methods, which take one window, are the definition, and serve any part that is not
listed here. These give the same evidence several times as fast (the `prediction` benchmark).
"""
