"""Python runs this first in each process that a test starts, as its folder is on PYTHONPATH."""

import importlib.util

if importlib.util.find_spec("wrapt"):  # Some tests start a Python that has no TensorFlow.
    from tests import shortcuts

    shortcuts.install()
