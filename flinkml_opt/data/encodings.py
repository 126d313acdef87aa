"""Encodings from a model file. Importing this module registers every storable chunk and encoding."""

import dataclasses
import math
from collections.abc import Sequence
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import flinkml_opt.data.tables.profile  # noqa: F401
from flinkml_opt.data.labels import LabelEncoding
from flinkml_opt.data.options import DATE_ORDERS, MAX_FEATURES, MAX_HASH_BITS
from flinkml_opt.data.places import quoted
from flinkml_opt.data.source import READING_RULES, Encoding
from flinkml_opt.data.tables.columns import OTHER
from flinkml_opt.data.tables.encoding import GROUPS, TableEncoding
from flinkml_opt.data.tables.terms.stored import term_from_json
from flinkml_opt.data.vectors import VectorEncoding
from flinkml_opt.errors import InputError

_ALLOWED: dict[str, Any] = {
    "size": range(1, MAX_FEATURES + 1),
    "first_index": (None, 0, 1),
    "hash_bits": range(MAX_HASH_BITS + 1),
    "date_order": (None, *DATE_ORDERS),
}
_OBJECTS = Sequence[dict]  # type: ignore[type-arg]
_REQUIRED = (
    "numbers",
    "categories",
    "hashed",
    "vectors",
    "hash_bits",
    "label_column",
    "input_columns",
    "missing",
)


def encoding_from_json(stored: Any) -> Encoding:
    try:
        fields = dict(_checked(stored, dict, "encoding"))
        kind, labels = fields.pop("kind"), _labels(fields.pop("classes"))
        if _checked(fields.get("rules", 1), int, "rules") not in range(1, READING_RULES + 1):
            raise InputError(f"the model reads its input by rules {fields['rules']}. Upgrade flinkml-opt")
        if kind == "vectors":
            sizes = {"size": fields["width"], "first_index": fields["first_index"]}
            return VectorEncoding(labels, **_checked_fields(VectorEncoding, sizes))
        if kind == "table":
            return _table(labels, {name: fields[name] for name in (*_REQUIRED, *fields)})
        raise ValueError(f"its kind is {quoted(kind)}")
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"the model's encoding is damaged: {cause}") from error


def _labels(classes: Any) -> LabelEncoding:
    _checked(classes, Sequence[str | float | bool] | None, "classes")
    if classes is not None and not 2 <= len(set(classes)) == len(classes):
        raise ValueError(f'"classes" is {quoted(classes)}, and must be two or more labels that differ')
    return LabelEncoding(None if classes is None else tuple(classes))


def _table(labels: LabelEncoding, fields: dict[str, Any]) -> TableEncoding:
    groups: dict[str, Any] = {
        group: [kind(**_checked_fields(kind, c)) for c in _checked(fields.pop(group), _OBJECTS, group)]
        for group, kind in GROUPS.items()
        if group in fields
    }
    terms = _checked(fields.pop("terms"), _OBJECTS, "terms") if "terms" in fields else None
    encoding = TableEncoding(labels, **groups, **_checked_fields(TableEncoding, fields))
    if len({column.name for column in encoding.columns}) < len(encoding.columns):
        raise ValueError("two of its columns have one name")
    for column in encoding.hashed:
        column.taken_slots  # noqa: B018  (damage shows now, and not on a worker)
    if any(c.other_share is not None and OTHER not in c.levels[-1:] for c in encoding.categories):
        raise ValueError("a category lacks the level that its rare values share")
    if terms is None:
        return encoding
    columns = {column.name: column for column in encoding.columns}
    return dataclasses.replace(
        encoding, terms=[term_from_json(term, columns, encoding.hash_bits, _checked_fields) for term in terms]
    )


def _checked_fields(kind: type, fields: dict[str, Any]) -> dict[str, Any]:
    types = _field_types(kind)
    for name, value in fields.items():
        if name not in types:
            raise ValueError(f"it has the unknown key {quoted(name)}")
        _checked(value, types[name], name)
        if (name in _ALLOWED and value not in _ALLOWED[name]) or (
            name == "missing_share" and not 0 <= value <= 1
        ):
            raise ValueError(f'"{name}" cannot be {quoted(value)}')
    return fields


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _checked(value: Any, hint: Any, key: str) -> Any:
    if not _is_a(value, hint):
        raise TypeError(f'"{key}" cannot be {quoted(value)}')
    return value


def _is_a(value: Any, hint: Any) -> bool:
    if hint is float:
        return type(value) in (int, float) and math.isfinite(value)
    if isinstance(hint, type):
        return type(value) is hint
    if get_origin(hint) is Sequence:
        (item,) = get_args(hint)
        return isinstance(value, list | tuple) and all(_is_a(each, item) for each in value)
    return get_origin(hint) in (UnionType, Union) and any(_is_a(value, one) for one in get_args(hint))
