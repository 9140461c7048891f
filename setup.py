"""Packaging. The gin files ship inside the wheel, as nq/gin_files."""

import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
GIN_FOLDERS = ["", *(f".{path.name}" for path in (ROOT / "gin").iterdir() if path.is_dir())]
# 2.19.1 is the last that can drive a TPU, and 2.20 the first for Python 3.13.
TENSORFLOW = ">=2.19.1,<2.21"

setup(
    name="nq-tpu",
    version=re.findall(r'VERSION = "(.+)"', (ROOT / "nq/system/runtime.py").read_text())[0],
    description="Natural Questions on TPUs: top Kaggle solutions as gin recipes over one pipeline",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10,<3.14",
    packages=find_packages(include=["nq", "nq.*"])
    + [f"nq.gin_files{name}" for name in GIN_FOLDERS],
    package_dir={"nq": "nq", "nq.gin_files": "gin"},
    package_data={
        "": ["*.gin"],
        "nq": ["py.typed"],
        "nq.reporting.web": ["*.html", "*.css", "*.js"],
    },
    install_requires=[
        f"tensorflow{TENSORFLOW}",
        "tensorflow-text>=2.19,<2.21",
        "tf-keras>=2.19,<2.21",
        "tf-models-official>=2.19.1,<2.21",
        "absl-py>=1.4",
        "ai-edge-litert>=2.1",
        "bm25s>=0.2.14",
        "cachetools>=5.3",
        "cloudpickle>=2.2",
        "docutils>=0.21",
        "gin-config~=0.5.0",
        "google-crc32c>=1.6",
        "h5py>=3.11",
        "huggingface-hub>=1.0",
        "isal>=1.6",
        "loky>=3.4",
        "mammoth>=1.11",  # Earlier ones read the files that a document links to.
        "markdown-it-py>=3.0",
        "matplotlib>=3.7",
        "mdit-py-plugins>=0.4",
        "ml-dtypes>=0.5",
        "msgspec>=0.19",
        "numpy>=1.26,<2.6",  # With 2.6, TensorFlow 2.20 fails as it is imported.
        "openpyxl>=3.1,<3.2",  # nq uses its parser of sheets, which is not public.
        "pyarrow>=14",
        "pypdfium2>=5.0",
        "regex>=2023.10",
        "safetensors>=0.4",
        "scipy>=1.11",
        "selectolax>=0.3.21",
        "sentencepiece>=0.2",
        "setuptools<82",  # TensorBoard imports pkg_resources, which 82 dropped.
        "tabulate>=0.9",
        "tantivy>=0.26",  # The last for Python 3.10.
        "tenacity>=8.3",
        "tensorboard>=2.19,<2.21",
        "tokenizers>=0.20,<1",  # 1.0 has another interface.
        "tqdm>=4.66",
        "typing-extensions>=4.6",
        "w3lib>=2.6; python_version >= '3.11'",  # It decodes text as browsers do.
        "w3lib>=2.1; python_version < '3.11'",
        "wcwidth>=0.2.6",
        "xopen>=2.0",
    ],
    extras_require={
        "gpu": [f"tensorflow[and-cuda]{TENSORFLOW}"],
        "test": [
            "hypothesis",
            "import-linter~=2.18",
            "ipykernel",
            "mypy~=2.5.0",
            "nbclient",
            "pandas",
            "playwright",
            "psutil",
            "pytest",
            "pytest-xdist>=3.8",
            "reportlab",
            "ruff~=0.17.8",
            "trustme",
            "wrapt",
        ],
    },
)
