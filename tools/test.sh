#!/usr/bin/env bash
# Runs the tests. Arguments go to pytest: `tools/test.sh -m slow` runs the long ones.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/make_venv.sh
exec .venv/bin/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile \
  --no-loadscope-reorder "$@"
