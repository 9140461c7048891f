"""Parquet's rows as JSON records, a few at a time."""

from collections.abc import Iterator
from typing import IO

import msgspec
import pyarrow
import pyarrow.parquet

from nq.system.errors import NqError

# Most of a Hugging Face file, and of no use here.
_UNREAD = (
    "document.html",
    "document_html",
    *(f"document.tokens.{name}" for name in ("is_html", "start_byte", "end_byte")),
)


def rows(name: str, stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    number = 0
    try:
        file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        leaves = (file.schema.column(index).path for index in range(len(file.schema)))
        columns = [leaf for leaf in leaves if not leaf.startswith(_UNREAD)]
        for batch in file.iter_batches(batch_size=8, columns=columns, use_threads=False):
            for row in batch.to_pylist():
                number += 1
                yield number, msgspec.json.encode(row, enc_hook=str)
    except (pyarrow.ArrowException, UnicodeDecodeError, OverflowError) as error:
        raise NqError(f"{name}:{number + 1}: the Parquet is cut off or damaged: {error}") from None
