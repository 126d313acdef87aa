"""Files as a source of chunks."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from flinkml_opt import storage
from flinkml_opt.data.formats.listing import Listing, list_input
from flinkml_opt.data.formats.splits import (
    SMALL_FILE_BYTES,
    FileRange,
    Reader,
    Split,
    make_splits,
    on_threads,
)
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Chunk, Encoding, Request, Source
from flinkml_opt.errors import InputError, StorageError
from flinkml_opt.serialization import settings_of


class FileSource(Source):
    def __init__(self, listing: Listing, request: Request) -> None:
        self.files, self.format, self.request = listing.files, listing.format, request
        self.options = request.options
        self._listing = listing
        self._reader = _reader(listing, request)

    @property
    def columns(self) -> list[str]:
        """The names of the table's columns. LIBSVM has none."""
        return self._reader.columns

    def reopened(self, options: DataOptions, encoding: Encoding | None) -> "FileSource":
        """The same files, whatever has arrived since, for another model. `options.where` must not differ."""
        return FileSource(self._listing, replace(self.request, options=options, encoding=encoding))

    def splits(self, workers: int) -> Sequence[Split]:
        return make_splits(self.files, workers, self._reader.cut)

    def read(self, split: Split) -> Iterator[Chunk]:
        remarks = self._listing.remarks
        try:
            for chunk in self._reader.read(split.parts):
                yield chunk.with_remarks(remarks)
        except InputError:
            self._require_unchanged(split.parts)  # a change would explain it
            raise
        # A store itself checks a file that is read in one request.
        self._require_unchanged(
            [
                p
                for p in split.parts
                if p.file.size > SMALL_FILE_BYTES or p.end is not None or not storage.is_url(p.path)
            ]
        )

    def identity(self) -> Any:
        return {
            "files": [[file.path, file.size, file.modified] for file in self.files],
            "options": {name: repr(value) for name, value in settings_of(self.options).items()},
            "encoding": self.request.encoding and self.request.encoding.to_json(),
            "labelled": self.request.labelled,
            "keep": list(self.request.keep),
            **({"tables": self._listing.tables} if self._listing.tables else {}),
        }

    def _require_unchanged(self, parts: Sequence[FileRange]) -> None:
        """Parts are cut from the listing, so they do not cover a file that is another by now."""
        # A table's log names only files that are never rewritten.
        files = list({part.file for part in parts if part.path not in self._listing.live_files})
        for listed, now in zip(files, on_threads(storage.stat, [file.path for file in files]), strict=True):
            slack = 1 if storage.is_url(listed.path) else 0  # stores round times in some answers
            if now is None or now.size != listed.size or abs(now.modified - listed.modified) > slack:
                raise StorageError(
                    f"{listed.path} {'changed' if now else 'was removed'} after the input was listed. "
                    "Run again when nothing is writing to it"
                )


def open_files(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    options: DataOptions | None = None,
    encoding: Encoding | None = None,
    *,
    labelled: bool = True,
    keep: Sequence[str] = (),
) -> FileSource:
    """Files, folders, globs and tables as one input. With `encoding`, they are read for that model."""
    options = options or DataOptions()
    listing = list_input([paths] if isinstance(paths, str | os.PathLike) else paths, options)
    return FileSource(listing, Request(options, encoding, labelled, tuple(keep)))


def _reader(listing: Listing, request: Request) -> Reader:
    match listing.format:
        case "csv":
            from flinkml_opt.data.formats.csv_files import CsvReader

            return CsvReader(listing, request)
        case "parquet":
            from flinkml_opt.data.formats.parquet import ParquetReader

            return ParquetReader(listing, request)
        case "jsonl":
            from flinkml_opt.data.formats.json_lines import JsonReader

            return JsonReader(listing, request)
        case "avro":
            from flinkml_opt.data.formats.avro import AvroReader

            return AvroReader(listing, request)
    from flinkml_opt.data.formats.libsvm import LibsvmReader

    return LibsvmReader(listing, request)
