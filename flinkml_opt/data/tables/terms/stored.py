"""Terms in a model file, where they name their columns."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, get_type_hints

from flinkml_opt.data.places import quoted
from flinkml_opt.data.tables.columns import Column, HashedColumn
from flinkml_opt.data.tables.terms.base import SlotTerm, Term
from flinkml_opt.data.tables.terms.bins import Bins, Smooth, Values
from flinkml_opt.data.tables.terms.calendar import CALENDAR_TERMS
from flinkml_opt.data.tables.terms.categories import Hashed, Levels, Vector
from flinkml_opt.data.tables.terms.numbers import Gap, Linear, Log, Trend
from flinkml_opt.data.tables.terms.product import Product
from flinkml_opt.data.tables.terms.words import Items, Words

_KINDS: dict[str, Any] = {
    kind.form: kind
    for kind in (Linear, Log, Trend, Gap, Bins, Smooth, Values, *CALENDAR_TERMS, Levels, Vector, Words, Items)
}


def term_to_json(term: Term) -> dict[str, Any]:
    if isinstance(term, Product):
        return {"form": term.form, "left": term_to_json(term.left), "right": term_to_json(term.right)}
    if isinstance(term, Hashed):
        return {"form": term.form}
    fields = {field.name: getattr(term, field.name) for field in dataclasses.fields(term)}  # type: ignore[arg-type]
    lists = {name: list(value) for name, value in fields.items() if isinstance(value, tuple)}
    return {"form": term.form, **fields, **lists, "column": term.column.name}


def term_from_json(
    stored: Any, columns: Mapping[str, Column], bits: int, checked: Callable[[type, dict[str, Any]], Any]
) -> Term:
    """`checked` returns the fields of a class, if they have the right types."""
    fields = dict(stored)
    form = fields.pop("form")
    if form == Hashed.form:
        return Hashed([column for column in columns.values() if isinstance(column, HashedColumn)], bits)
    if form == Product.form:
        left, right = (term_from_json(fields[side], columns, bits, checked) for side in ("left", "right"))
        if not (isinstance(left, SlotTerm) and isinstance(right, SlotTerm)):
            raise ValueError(f"{left} and {right} have no product")
        return Product(left, right)
    if form not in _KINDS:
        raise ValueError(f"it has a term of the unknown form {quoted(form)}")
    kind, column = _KINDS[form], columns[fields.pop("column")]
    if not isinstance(column, get_type_hints(kind)["column"]):
        raise ValueError(f"the column {column.name!r} cannot have the form {form}")
    fields = {name: tuple(v) if isinstance(v, list) else v for name, v in checked(kind, fields).items()}
    return kind(column, **fields)  # type: ignore[no-any-return]
