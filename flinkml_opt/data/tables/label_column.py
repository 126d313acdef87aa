"""Reading the column of labels."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flinkml_opt.data.arrow import is_valid, to_numpy
from flinkml_opt.data.label_profile import MAX_CLASSES
from flinkml_opt.data.labels import LabelEncoding, Targets, code_of
from flinkml_opt.data.tables.cell_parsing import Notation
from flinkml_opt.data.tables.cells import MISSING, Cells, Kind
from flinkml_opt.objective.vectors import Floats


@dataclass(frozen=True)
class LabelColumn:
    targets: Targets
    # Whether each row lacks a label.
    gaps: np.ndarray
    cells: Cells | None = None
    # The rows that have each of the usual words for a gap.
    gap_words: dict[str, int] = field(default_factory=dict)


def of_booleans(column: Any) -> LabelColumn:
    return LabelColumn(Targets(to_numpy(column).astype(np.uint8), [False, True]), ~is_valid(column))


def of_numbers(numbers: Floats) -> LabelColumn:
    return LabelColumn(Targets(numbers), np.isnan(numbers))


def of_text(texts: Any, notation: Notation, declared: bool, known: LabelEncoding | None) -> LabelColumn:
    """`known` is the model's, if the rows are for one. Labels that are `declared` are never numbers."""
    classes = {label for label in (known and known.classes) or () if isinstance(label, str)}
    values = (*notation.not_missing, *classes.intersection(MISSING))
    # Where nulls are real NA may be a class, such as a region. The other words for a gap never are.
    gap_words = [text for text in MISSING if text not in (*values, "NA")]
    cells = replace(notation, missing=(*notation.missing, *gap_words), not_missing=values).cells(texts)
    spellings, is_number = cells.levels.to_pylist(), (cells.kinds == Kind.NUMBER) & (not declared)
    read = zip(spellings, cells.numbers.tolist(), is_number.tolist(), strict=True)
    targets = Targets(cells.codes, [number if numeric else text for text, number, numeric in read])
    if np.count_nonzero(is_number) <= MAX_CLASSES:
        codes = [
            code_of(text) if numeric else None for text, numeric in zip(spellings, is_number, strict=True)
        ]
        targets = replace(targets, codes=codes if any(codes) else None)
    is_gap = cells.kinds == Kind.MISSING
    for level in np.flatnonzero(cells.kinds == Kind.PLACEHOLDER) if known else ():
        is_gap[level] = spellings[level] not in classes and (not classes or spellings[level] == "NA")
    rows, words = np.bincount(cells.codes), dict[str, int]()
    for level in np.flatnonzero(is_gap):
        if (text := spellings[level]) and text in MISSING and text not in notation.missing:
            words[text] = words.get(text, 0) + int(rows[level])
    return LabelColumn(targets, is_gap.take(cells.codes), cells, words)


def may_hold_codes(column: Any) -> bool:
    """Whether a column of numbers spells some as 007 or 1.10, and has few enough to be classes."""
    if column.type != pa.string():
        return False
    for part in (column.slice(0, 2 * MAX_CLASSES), column):
        if len(levels := pc.unique(part).drop_null()) > MAX_CLASSES:
            return False
    return any(map(code_of, levels.to_pylist()))
