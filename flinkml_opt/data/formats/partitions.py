"""Columns that only the names of folders hold, as in `country=NO/`, and the files that `--where` spares."""

from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from flinkml_opt.data.arrow import from_numpy, from_strings
from flinkml_opt.data.conditions import Condition
from flinkml_opt.data.tables.selection import Header
from flinkml_opt.storage import FileInfo

_NULL = "__HIVE_DEFAULT_PARTITION__"


def folder_values(path: str) -> dict[str, str | None]:
    """The value of each key in the folders of a path. An inner folder overrules an outer one."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        unquote(key).strip(): None if value in ("", _NULL) else unquote(value)
        for key, equals, value in pairs
        if equals and unquote(key).strip()
    }


def text_cell(value: str | None) -> Any:
    """An Arrow array of one string."""
    return pa.nulls(1, pa.string()) if value is None else from_strings([value])


def repeated(cell: Any, rows: int) -> Any:
    return cell.take(from_numpy(np.zeros(rows, np.int8)))


def conditions_on(names: Sequence[str], conditions: Iterable[Condition]) -> list[tuple[str, Condition]]:
    """The conditions that are about one of `names`, each with that name."""
    header = Header(names, "the input") if conditions else None
    found = ((header.find(condition.column), condition) for condition in conditions if header)
    return [(names[position], condition) for position, condition in found if position is not None]


def passing_files(
    files: Sequence[FileInfo], keys: Sequence[str], conditions: Iterable[Condition]
) -> list[FileInfo]:
    """Those whose folders pass the conditions on `keys`. One outside them may hold the column."""
    for key, condition in conditions_on(keys, conditions):
        values = [folder_values(file.path).get(key, ...) for file in files]
        texts = list({value for value in values if isinstance(value, str)})
        passes = condition.mask(pa.concat_arrays([from_strings(texts), text_cell(None)]))
        failing = {value for value, flag in zip([*texts, None], passes, strict=True) if not flag}
        files = [file for file, value in zip(files, values, strict=True) if value not in failing]
    return list(files)
