"""Files as a source of chunks."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from flinkml_opt import storage
from flinkml_opt.data.formats.splits import Reader, Split, make_splits
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Chunk, Encoding, Request, Source
from flinkml_opt.data.streams import TextFile
from flinkml_opt.errors import InputError
from flinkml_opt.serialization import settings_of
from flinkml_opt.storage import FileInfo

_FORMAT_OF_EXTENSION = {
    **dict.fromkeys(["csv", "tsv"], "csv"),
    **dict.fromkeys(["libsvm", "svm", "svmlight"], "libsvm"),
    **dict.fromkeys(["parquet", "pq"], "parquet"),
}
_LIBSVM_LINE = re.compile(rb"\s*([^\s:;\"]+[ \t]+)?[-\w.]+:[^\s:,;]+(\s|$)")
_LONE_NUMBER = re.compile(rb"\s*[-+.\deE]+\s*$")


class FileSource(Source):
    def __init__(self, files: Sequence[FileInfo], format: str, request: Request) -> None:
        self.files, self.format, self.request = files, format, request
        self.options = request.options
        self._reader = _reader(format, files, request)

    def splits(self, workers: int) -> Sequence[Split]:
        return make_splits(self.files, workers, self._reader.cut)

    def read(self, split: Split) -> Iterator[Chunk]:
        return self._reader.read(split.parts)

    def identity(self) -> Any:
        return {
            "files": [[file.path, file.size, file.modified] for file in self.files],
            "options": {name: repr(value) for name, value in settings_of(self.options).items()},
            "encoding": self.request.encoding and self.request.encoding.to_json(),
            "labelled": self.request.labelled,
            "keep": list(self.request.keep),
        }


def open_files(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    options: DataOptions | None = None,
    encoding: Encoding | None = None,
    *,
    labelled: bool = True,
    keep: Sequence[str] = (),
) -> FileSource:
    """Files, folders and globs as one input. With `encoding`, they are read for that trained model."""
    listed = storage.list_inputs([paths] if isinstance(paths, str | os.PathLike) else paths)
    files = [file for file in listed if file.size]
    if not files:
        raise InputError(f"{listed[0].path}: the input is empty" if listed else "no input was given")
    options = options or DataOptions()
    return FileSource(
        files, options.format or _format(files), Request(options, encoding, labelled, tuple(keep))
    )


def _reader(format: str, files: Sequence[FileInfo], request: Request) -> Reader:
    if format == "csv":
        from flinkml_opt.data.formats.csv_files import CsvReader

        return CsvReader(files, request)
    if format == "parquet":
        from flinkml_opt.data.formats.parquet import ParquetReader

        return ParquetReader(files, request)
    from flinkml_opt.data.formats.libsvm import LibsvmReader

    return LibsvmReader(request)


def _format(files: Sequence[FileInfo]) -> str:
    named: dict[str, str] = {}
    for file in files:
        extension = re.sub(r"\.(gz|bz2)$", "", file.path.lower()).rpartition(".")[2]
        if extension in _FORMAT_OF_EXTENSION:
            named.setdefault(_FORMAT_OF_EXTENSION[extension], file.path)
    if len(named) > 1:
        raise InputError(f"the input mixes formats: {' and '.join(named.values())}. Narrow it with a glob")
    return next(iter(named), None) or next(filter(None, map(_format_of_content, files)), "libsvm")


def _format_of_content(file: FileInfo) -> str | None:
    head = TextFile(file.path).head(1 << 16).removeprefix(b"\xef\xbb\xbf")
    if head.startswith(b"PAR1"):
        return "parquet"
    # UTF-16 is ASCII with zeros between.
    lines = [line.partition(b"#")[0] for line in head.replace(b"\0", b"").splitlines()]
    telling = [line for line in lines if line.strip() and not _LONE_NUMBER.match(line)][:20]
    if not telling:
        return None
    return "libsvm" if 2 * sum(bool(_LIBSVM_LINE.match(line)) for line in telling) >= len(telling) else "csv"
