"""Which columns of a table to read, and finding them by name."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from flinkml_opt.data.conditions import Condition, parse_conditions
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Request
from flinkml_opt.data.tables.cell_parsing import Notation
from flinkml_opt.data.tables.chunk import Outline
from flinkml_opt.data.tables.columns import Column
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.tables.names import NameIndex, matched_names
from flinkml_opt.data.tables.names import name_key as name_key
from flinkml_opt.data.tables.terms.grammar import AUTO, parse_terms
from flinkml_opt.errors import InputError, UsageError

_NAMES_SHOWN = 20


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
        self._index = NameIndex(self.names)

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
        found = self._index.find(name)
        if len(found) > 1:
            places = " and ".join(map(str, found))
            raise InputError(f"{self.origin}: the columns {places}, counted from 0, are all named {name!r}")
        return found[0] if found else None

    def position(self, name: str, purpose: str, *, or_number: bool = False) -> int:
        found = self.find(name)
        if found is None and or_number and re.fullmatch(r"-?[0-9]+", name):
            stored = [at for at, known in enumerate(self.names) if known not in self.partitions]
            found = stored[int(name)] if -len(stored) <= int(name) < len(stored) else None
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


@dataclass(frozen=True)
class Selection:
    """The columns to read, under the names that the first file or the model gives them."""

    request: Request
    outline: Outline
    weight: str | None
    keep: list[str]
    # The conditions for a row to be read, and to be a validation row, under the header's names.
    where: list[Condition] = field(default_factory=list)
    validation_where: list[Condition] = field(default_factory=list)
    fold_by: str | None = None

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
        where, validation_where, fold_by = _conditions(header, options.where, "--where"), [], None
        if model is not None:
            features = [column.name for column in model.columns]
            texts: list[Column] = [*model.categories, *model.hashed, *model.texts]
            categorical = [column.name for column in texts]
            outline = Outline(header.names, features, label, categorical, {}, [])
        else:
            outline = _training_outline(header, options, label, weight)
            validation_where = _conditions(header, options.validation_where, "--validation_where")
            fold_by = None if options.fold_by is None else header.named(options.fold_by, "--fold_by")
        orders = {
            header.named(name, "--date_order"): order for name, order in options.date_orders.items() if name
        }
        orders |= {name: orders[given] for name, given in matched_names(outline.features, orders).items()}
        outline = replace(
            outline, notes=list(notes), partitions=header.partitions, weight=weight, date_orders=orders
        )
        return cls(request, outline, weight, keep, where, validation_where, fold_by)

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
        wanted = [*self.outline.features, self.outline.label, self.weight, *self.keep, self.fold_by]
        wanted += [condition.column for condition in (*self.where, *self.validation_where)]
        return [name for name in dict.fromkeys(wanted) if name is not None]

    def notation(self, decimal: str | None, typed: bool) -> Notation:
        options, model = self.request.options, self.model
        if model is None:
            return Notation(decimal, tuple(options.missing), tuple(options.not_missing), typed)
        missing, not_missing = (*options.missing, *model.missing), (*options.not_missing, *model.not_missing)
        return Notation(decimal, missing, not_missing, typed and model.typed, model.rules)

    def date_order(self, name: str) -> str | None:
        """As far as it is known before the column has been read."""
        learnt = self._learnt_orders.get(name_key(name))
        return self.outline.date_orders.get(name) or learnt or self.request.options.date_orders.get("")

    @cached_property
    def _learnt_orders(self) -> dict[str, str]:
        return {
            name_key(c.name): c.date_order for c in (self.model.numbers if self.model else ()) if c.date_order
        }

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
        if len(set(positions[: len(self.outline.features)])) < len(self.outline.features):
            found = zip(self.outline.features, positions, strict=False)
            lacking = next(n for n, at in found if header.names[at] != n and positions.count(at) > 1)
            raise InputError(f"{header.origin} has no column {lacking!r}, {purpose}")
        return positions


def _training_outline(header: Header, options: DataOptions, label: str | None, weight: str | None) -> Outline:
    features, ignored, categorical, numeric = (
        list(dict.fromkeys(header.named(name, f"--{option}") for name in getattr(options, option)))
        for option in ("features", "ignore", "categorical", "numeric")
    )
    if label in features:
        raise UsageError(f"the label {label!r} cannot be one of the features too")
    for name in set(categorical).intersection(numeric):
        raise UsageError(f"both --categorical and --numeric name the column {name!r}")
    terms = [
        tuple(replace(factor, column=header.named(factor.column, "--terms")) for factor in term)
        for term in parse_terms(options.terms)
    ]
    in_terms = [factor.column for term in terms for factor in term]
    categorical += {
        f.column: None for term in terms for f in term if f.form == "words" and f.column not in categorical
    }
    unusable = {}
    if not features:
        unwanted = {label, weight, *ignored}
        unnamed = set(header.unnamed).difference(unwanted, categorical, numeric, in_terms)
        unusable = {name: "it has no name" for name in header.unnamed if name in unnamed}
        features = [name for name in header.names if name not in unwanted and name not in unusable]
    for name in sorted(set(in_terms).difference(features)):
        part = "the label" if name == label else "the weight" if name == weight else "not among the features"
        raise UsageError(f"--terms names the column {name!r}, which is {part}")
    decided = {label, *categorical, *numeric}
    typed = [name for name in header.categorical if name not in decided]
    outline = Outline(header.names, features, label, categorical + typed, unusable, [])
    return replace(
        outline,
        numeric=numeric,
        typed_categories=typed,
        is_listed=bool(options.features),
        terms=terms,
        is_auto=AUTO in options.terms,
    )


def _conditions(header: Header, texts: Sequence[str], flag: str) -> list[Condition]:
    return [replace(c, column=header.named(c.column, flag)) for c in parse_conditions(texts, flag)]


def _label(header: Header, request: Request, model: TableEncoding | None) -> str:
    if request.options.label is not None:
        return header.named(request.options.label, "--label")
    name = (model and model.label_column) or "label"
    return header.names[header.position(name, "for the labels. Name theirs with --label")]
