"""Copying the column chunks that will be read from a store, many requests at a time.

Arrow asks for a page and waits for it, which on a store is mostly delay, and one connection is slow.
"""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from io import BufferedIOBase
from typing import Any, cast

from flinkml_opt import storage
from flinkml_opt.storage import FileInfo

_REQUEST_BYTES, _REQUESTS_AT_ONCE = 8 << 20, 8
# A gap between wanted ranges that takes less time to fetch than a request takes to answer.
_SMALL_GAP_BYTES = 256 << 10
# Arrow reads this far past a chunk of an old writer, which left a header out of its size.
_PADDING_BYTES = 100


@contextlib.contextmanager
def local_copy(file: FileInfo, metadata: Any, groups: Sequence[int], columns: Sequence[str]) -> Iterator[str]:
    """The path of a file that has those chunks in their places, and holes for all else."""
    with tempfile.NamedTemporaryFile(prefix="flinkml-opt-") as copy:
        copy.truncate(file.size)

        def fetch(span: tuple[int, int]) -> None:
            with storage.open_read(file.path, file.size) as stream, open(copy.name, "r+b") as target:
                left = span[1] - stream.seek(target.seek(span[0]))
                # `read` would make a second request, to fill its buffer.
                while left and (content := cast(BufferedIOBase, stream).read1(left)):
                    left -= target.write(content)

        pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE, "fetch")
        try:
            list(pool.map(fetch, _requests(metadata, groups, columns, file.size)))
        finally:
            pool.shutdown(cancel_futures=True)
        yield copy.name


def _requests(
    metadata: Any, groups: Sequence[int], columns: Sequence[str], size: int
) -> list[tuple[int, int]]:
    # A leaf's path joins names with dots, and a name may hold dots, so a few chunks may be fetched in vain.
    roots, chunks = {name.partition(".")[0] for name in columns}, []
    for group in map(metadata.row_group, groups):
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.path_in_schema.partition(".")[0] in roots:
                start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
                chunks.append((start, min(start + chunk.total_compressed_size + _PADDING_BYTES, size)))
    spans: list[list[int]] = []
    for start, end in sorted(chunks):
        if spans and start - spans[-1][1] <= _SMALL_GAP_BYTES:
            spans[-1][1] = max(spans[-1][1], end)
        else:
            spans.append([start, end])
    return [
        (at, min(at + _REQUEST_BYTES, end))
        for start, end in spans
        for at in range(start, end, _REQUEST_BYTES)
    ]
