"""What the readers of tables share: choosing columns, and adding those that folders hold."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from flinkml_opt.data.conditions import parse_conditions
from flinkml_opt.data.formats.listing import Listing
from flinkml_opt.data.formats.partitions import folder_values, repeated, text_cell
from flinkml_opt.data.formats.splits import FileRange, Reader, fetched_ahead
from flinkml_opt.data.source import Request
from flinkml_opt.data.tables.builder import TableBatch, chunks_of_batches
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.tables.names import name_key
from flinkml_opt.data.tables.selection import Header, Selection

# Where a column of the selection comes from: the name of a stored one, or an Arrow array of its one value.
Origin = Any


class TableReader(Reader):
    """A subclass sets `_selection` from the first file."""

    _selection: Selection

    def __init__(self, listing: Listing, request: Request) -> None:
        self._request = request
        self._partitions = list(listing.partitions)
        # A folder at or above the input, as in `--input sales/country=NO`, is a column only if asked for.
        if above := [key for key in folder_values(listing.files[0].path) if key not in self._partitions]:
            wanted = set(map(name_key, [*named_columns(request), *model_columns(request)]))
            self._partitions += [key for key in above if name_key(key) in wanted]

    @property
    def columns(self) -> list[str]:
        return self._selection.outline.columns

    def read(self, parts: Sequence[FileRange]) -> Iterator[TableChunk]:
        return chunks_of_batches(self._all_batches(parts), self._selection)

    def _all_batches(self, parts: Sequence[FileRange]) -> Iterator[TableBatch]:
        bad_rows = 0
        for part in fetched_ahead(parts):
            for batch in self._batches(part):
                yield batch
                # The chunk of these rows will be refused, so there is no use in more.
                if (bad_rows := bad_rows + len(batch.malformed)) > self._request.options.max_bad_rows:
                    return

    @abstractmethod
    def _batches(self, part: FileRange) -> Iterator[TableBatch]: ...

    def _partitions_beside(self, names: Sequence[str]) -> list[str]:
        """A column that a file holds itself is read from there."""
        stored = set(map(name_key, names)) if self._partitions else set()
        return [key for key in self._partitions if name_key(key) not in stored]

    def _header(self, names: Sequence[str], origin: str, categorical: Sequence[str] = ()) -> Header:
        partitions = self._partitions_beside(names)
        return Header([*names, *partitions], origin, partitions=partitions, categorical=categorical)

    def _origins(
        self, header: Header, positions: Sequence[int], stored: Sequence[str], path: str
    ) -> list[Origin]:
        """For columns of a header that has `stored` ones and then partitions."""
        values = folder_values(path)
        return [
            stored[position] if position < len(stored) else text_cell(values.get(header.names[position]))
            for position in positions
        ]


def stored_columns(origins: Sequence[Origin]) -> list[str]:
    return list(dict.fromkeys(origin for origin in origins if isinstance(origin, str)))


def assembled(table: Any, origins: Sequence[Origin], names: list[str]) -> Any:
    """The selection's columns, from a table of the stored ones."""
    if all(isinstance(origin, str) for origin in origins):
        return (
            table if table.schema.names == origins == names else table.select(origins).rename_columns(names)
        )
    columns = [
        table[origin] if isinstance(origin, str) else repeated(origin, table.num_rows) for origin in origins
    ]
    return pa.Table.from_arrays(columns, names)


def named_columns(request: Request) -> list[str]:
    """The columns that the options name."""
    options = request.options
    conditions = parse_conditions([*options.where, *options.validation_where])
    names = [options.label, options.weight, options.fold_by, *(condition.column for condition in conditions)]
    names += [*options.features, *options.ignore, *options.categorical, *request.keep]
    return [str(name) for name in names if name is not None]


def model_columns(request: Request) -> list[str]:
    model = request.encoding
    return list(model.input_columns) if isinstance(model, TableEncoding) else []
