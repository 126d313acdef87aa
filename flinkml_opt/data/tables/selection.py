"""Which columns of a table to read, and finding them by name."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from flinkml_opt.data.source import Request
from flinkml_opt.data.tables.chunk import Outline
from flinkml_opt.data.tables.columns import CategoryColumn, HashedColumn
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.errors import InputError, UsageError

_NAMES_SHOWN = 20


def name_key(name: str) -> str:
    """What is left of a column's name without its letter case and its spacing."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


class Header:
    """The names of one table's columns. One that has none is known by its position."""

    def __init__(
        self,
        names: Sequence[str],
        origin: str,
        *,
        partitions: Sequence[str] = (),
        categorical: Sequence[str] = (),
    ) -> None:
        """Of `names`, `partitions` come from folders' names, and the format types `categorical` as such."""
        self.names = [name.strip() or str(position) for position, name in enumerate(names)]
        self.unnamed = [self.names[position] for position, name in enumerate(names) if not name.strip()]
        self.origin = origin
        self.partitions = [name.strip() for name in partitions]
        self.categorical = [name.strip() for name in categorical]
        self._exact = defaultdict(list)
        for position, name in enumerate(self.names):
            self._exact[name].append(position)

    @classmethod
    def of_schema(cls, schema: Any, origin: str, *, partitions: Sequence[str] = ()) -> "Header":
        """The columns of an Arrow schema, followed by any `partitions` that it lacks."""
        # Parquet keeps the type of a category only if its levels are text, so pandas notes it too.
        noted = (schema.pandas_metadata or {}).get("columns", ())
        categorical = {c.get("field_name") for c in noted if c.get("pandas_type") == "categorical"}
        categorical |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
        # pandas stores an index that has no name under these.
        names = ["" if name.startswith("__index_level_") else name for name in schema.names]
        declared = [name for name in names if name in categorical and name not in partitions]
        names += [name for name in partitions if name not in names]
        return cls(names, origin, partitions=partitions, categorical=declared)

    def find(self, name: str) -> int | None:
        found = self._exact.get(name) or self._alike.get(name_key(name), [])
        if len(found) > 1:
            places = " and ".join(map(str, found))
            raise InputError(f"{self.origin}: the columns {places}, counted from 0, are all named {name!r}")
        return found[0] if found else None

    def position(self, name: str, purpose: str, *, or_number: bool = False) -> int:
        found = self.find(name)
        if found is None and or_number and re.fullmatch(r"-?[0-9]+", name):
            found = int(name) % len(self.names) if -len(self.names) <= int(name) < len(self.names) else None
        if found is None:
            shown = ", ".join(map(repr, self.names[:_NAMES_SHOWN])) + ", ..." * (
                len(self.names) > _NAMES_SHOWN
            )
            nearest = "".join(
                f" The nearest is {n!r}." for n in difflib.get_close_matches(name, self.names, 1)
            )
            raise InputError(f"{self.origin} has no column {name!r}, {purpose}.{nearest} It has {shown}")
        return found

    def named(self, given: str | int, flag: str) -> str:
        """The column that an option means, by its name or else its position."""
        return self.names[self.position(str(given), f"which {flag} names", or_number=True)]

    @cached_property
    def _alike(self) -> dict[str, list[int]]:
        alike = defaultdict(list)
        for position, name in enumerate(self.names):
            alike[name_key(name)].append(position)
        return alike


@dataclass(frozen=True)
class Selection:
    """The columns to read, under the names that the first file or the model gives them."""

    request: Request
    outline: Outline
    weight: str | None
    keep: list[str]

    @classmethod
    def of(cls, header: Header, request: Request, notes: Sequence[str] = ()) -> "Selection":
        options, model = request.options, request.encoding
        if not isinstance(model, TableEncoding | None):
            raise InputError(f"the model was trained on vectors, and {header.origin} is a table")
        label = _label(header, request, model) if request.labelled else None
        weight = header.named(options.weight, "--weight") if options.weight and request.labelled else None
        if weight is not None and weight == label:
            raise UsageError(f"the column {label!r} cannot be both the label and the weight")
        keep = list(dict.fromkeys(header.named(name, "--keep") for name in request.keep))
        unusable = {}
        if model is not None:
            features = [column.name for column in model.columns]
            categorical = [c.name for c in model.columns if isinstance(c, CategoryColumn | HashedColumn)]
        else:
            features = list(dict.fromkeys(header.named(name, "--features") for name in options.features))
            if label in features:
                raise UsageError(f"the label {label!r} cannot be one of the features too")
            if not features:
                ignored = {label, weight, *(header.named(name, "--ignore") for name in options.ignore)}
                unusable = {name: "it has no name" for name in header.unnamed if name not in ignored}
                features = [name for name in header.names if name not in ignored and name not in unusable]
            categorical = [header.named(name, "--categorical") for name in options.categorical]
            categorical += header.categorical
        outline = Outline(
            header.names, features, label, categorical, unusable, list(notes), header.partitions, weight
        )
        return cls(request, outline, weight, keep)

    @classmethod
    def empty(cls, request: Request) -> "Selection":
        """For no rows, which say nothing of their columns."""
        return cls(request, Outline([], [], None, [], {}, []), None, [])

    @property
    def model(self) -> TableEncoding | None:
        return self.request.encoding if isinstance(self.request.encoding, TableEncoding) else None

    @cached_property
    def names(self) -> list[str]:
        """Every column to read, once."""
        wanted = [*self.outline.features, self.outline.label, self.weight, *self.keep]
        return [name for name in dict.fromkeys(wanted) if name is not None]

    @property
    def missing(self) -> tuple[str, ...]:
        return (*self.request.options.missing, *(self.model.missing if self.model else ()))

    def locate(self, header: Header) -> list[int]:
        """The position of each of `names` in one file."""
        purpose = "which the model needs" if self.model else "which the first file has"
        positions = [header.position(name, purpose) for name in self.names]
        if self.model is None and not self.request.options.features and header.names != self.outline.columns:
            known = {*map(name_key, [*self.outline.columns, *header.unnamed, *self.request.options.ignore])}
            if extra := [name for name in header.names if name_key(name) not in known]:
                raise InputError(
                    f"{header.origin} has the column {extra[0]!r}, which the first file lacks. "
                    "Choose the columns with --features"
                )
        return positions


def _label(header: Header, request: Request, model: TableEncoding | None) -> str:
    if request.options.label is not None:
        return header.named(request.options.label, "--label")
    name = (model and model.label_column) or "label"
    return header.names[header.position(name, "for the labels. Name theirs with --label")]
