#!/usr/bin/env bash
# Runs the tests. Arguments go to pytest: `-m quick` leaves out those that are marked `long`, and
# `-m slow` runs those that need a download, another environment or a long training.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/make_venv.sh
# Or each process that a test starts would compile nq again.
unset PYTHONDONTWRITEBYTECODE
exec .venv/bin/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile \
  --no-loadscope-reorder "$@"
