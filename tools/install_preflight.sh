#!/usr/bin/env bash
# Installs the TPU compiler that nq.preflight uses. Its libtpu is not TensorFlow's, so it gets an
# environment of its own: ~/.cache/nq/preflight, or $NQ_PREFLIGHT_ENV. Needs Python 3.11 or later.
set -euo pipefail
env=${NQ_PREFLIGHT_ENV:-$HOME/.cache/nq/preflight}

# Half an environment would keep nq.preflight from estimating by arithmetic.
[ -e "$env" ] || trap 'rm -rf "$env"' EXIT
"${PYTHON:-python3}" -m venv "$env"
# Pinned, because nq/devices/offline_compiler.py calls private functions of JAX.
"$env/bin/python" -m pip install --quiet 'jax[tpu]==0.10.2'
trap - EXIT
echo "The TPU compiler is in $env"
