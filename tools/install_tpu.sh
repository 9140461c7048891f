#!/usr/bin/env bash
# Makes a Colab, Kaggle or Cloud TPU VM able to run nq on its TPU.
#
#   tools/install_tpu.sh FOLDER   makes a Python 3.12 environment there, and leaves the host's alone
#   tools/install_tpu.sh          installs into the active Python, or $PYTHON
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
host=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
python=$host
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
uv() { "$scratch/uv/bin/uv" --quiet "$@"; }

if [ $# = 0 ] && "$host" -c 'import sys; sys.exit(sys.version_info < (3, 13))'; then
  echo "TensorFlow for TPUs needs Python 3.12 or older; run: $0 FOLDER" >&2
  exit 1
fi
# Not into the host's Python, which its system may protect.
PIP_ROOT_USER_ACTION=ignore "$host" -m pip install --quiet --target "$scratch/uv" uv
if [ $# != 0 ]; then
  # Colab sets these for its own Python.
  unset PYTHONPATH MPLBACKEND UV_SYSTEM_PYTHON UV_CONSTRAINT UV_BUILD_CONSTRAINT UV_PRERELEASE
  python=$(realpath --canonicalize-missing -- "$1")/bin/python
  [ -x "$python" ] || uv venv --seed --python 3.12 -- "$1"
fi

# Building writes beside the sources, which may be read-only or on a slow Drive.
mkdir "$scratch/nq"
cp -r --no-preserve=mode "$root"/{setup.py,pyproject.toml,README.md,LICENSE,nq,gin} "$scratch/nq"

# All builds of TensorFlow write to one tensorflow/ folder, so they must never be there together.
uv pip uninstall --python "$python" tensorflow tensorflow-cpu tensorflow-tpu tf-nightly
echo 'tensorflow; sys_platform == "never"' >"$scratch/overrides.txt"
# 2.19.1 is the last version that can drive a TPU. It names its own libtpu.
# Later sentencepiece needs a newer protobuf than it allows.
uv pip install --python "$python" --overrides "$scratch/overrides.txt" "$scratch/nq" uv \
  tensorflow-tpu==2.19.1 tensorflow-text==2.19.0 tf-keras==2.19.0 tf-models-official==2.19.1 \
  sentencepiece==0.2.1

# The chip is left alone here: only one process at a time can hold it.
cd /
TF_CPP_MIN_LOG_LEVEL=3 "$python" - 2>"$scratch/log" <<'PYTHON' || { cat "$scratch/log" >&2; exit 1; }
import sys

from nq.system import runtime

runtime.leave_local_tpu_alone()
runtime.prepare_tensorflow()
import nq.pipeline.training
import tensorflow as tf
import tensorflow_text

assert tensorflow_text.WhitespaceTokenizer().tokenize("it works").shape == [2]
print(f"TensorFlow {tf.__version__} for TPUs is installed, for {sys.executable}.")
chip = runtime.local_tpu_generation()
print(f"This machine has a TPU {chip}." if chip else "This machine has no TPU chip.")
PYTHON
