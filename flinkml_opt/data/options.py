"""How to read the input."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from flinkml_opt.data.tables.terms.grammar import split_terms
from flinkml_opt.errors import UsageError

FORMATS = ("libsvm", "csv", "parquet", "jsonl", "avro", "delta", "iceberg")
ESCAPES = ("backslash", "double")
DATE_ORDERS = ("dmy", "mdy", "ymd")
MAX_HASH_BITS = 26
# A solver keeps several float64 vectors of this length.
MAX_FEATURES = 1 << 27


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """What None leaves open is worked out from the input. Lists of columns may be given as "A,B"."""

    format: str | None = None
    # A name, or else a position from 0. By default, the column named "label".
    label: str | int | None = None
    positive_label: Any = None
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    weight: str | None = None
    categorical: Sequence[str] = ()
    hash_bits: int | None = None
    class_weight: Literal["balanced"] | None = None
    max_bad_rows: int = 0
    # More spellings of a missing value, such as "-999".
    missing: Sequence[str] = ()
    # Usual spellings of one that are values here, such as "NA".
    not_missing: Sequence[str] = ()
    # Columns that are features of numbers or dates, whatever they look like.
    numeric: Sequence[str] = ()
    # One of `DATE_ORDERS`, for dates that leave it open, or "COLUMN=dmy" for one column whatever it holds.
    date_order: Sequence[str] = ()
    # Conditions such as "day >= 2024-12-01", of which all must hold: for a row to be read at all,
    where: Sequence[str] = ()
    # and for it to be among those that choose lambda.
    validation_where: Sequence[str] = ()
    # Rows with the same value in this column share a fold.
    fold_by: str | None = None
    # The forms that columns take, such as "smooth(age),city:linear(day)".
    terms: Sequence[str] = ()

    # These overrule what is detected in a CSV file.
    # One character, "tab", or "whitespace" for runs of spaces and tabs.
    delimiter: str | None = None
    # One character, or "none".
    quote: str | None = None
    # How a quote is written inside a quoted cell: "backslash" or "double".
    escape: str | None = None
    # Whether each row starts with a name, for which the header has no cell.
    row_names: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    # Read each CSV file from its start, on one worker.
    whole_files: bool = False

    def __post_init__(self) -> None:
        for name in ("features", "ignore", "categorical", "missing", "not_missing", "numeric", "date_order"):
            given = getattr(self, name)
            items = given.split(",") if isinstance(given, str) else () if given is None else given
            object.__setattr__(self, name, tuple(str(item) for item in items if item != ""))
        for name in ("where", "validation_where"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given or ()))
        object.__setattr__(self, "terms", split_terms(self.terms))
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        self._require("format", self.format in FORMATS, f"one of {', '.join(FORMATS)}")
        self._require("class_weight", self.class_weight == "balanced", "'balanced'")
        self._require("hash_bits", self.hash_bits in range(1, MAX_HASH_BITS + 1), f"1 to {MAX_HASH_BITS}")
        self._require("max_bad_rows", self.max_bad_rows >= 0, "0 or more")
        self._require("skip_rows", (self.skip_rows or 0) >= 0, "0 or more")
        self._require("decimal", self.decimal in (".", ","), "'.' or ','")
        quote = self.quote or '"'
        usable = self.delimiter == "whitespace" or (_is_mark(self.delimiter) and self.delimiter != quote)
        self._require("delimiter", usable, "one ASCII character, 'tab' or 'whitespace'")
        self._require("quote", self.quote == "none" or _is_mark(self.quote), "one ASCII character, or 'none'")
        self._require("escape", self.escape in ESCAPES, "'backslash' or 'double'")
        orders = [given.rpartition("=")[2] for given in self.date_order]
        for order in set(orders).difference(DATE_ORDERS):
            raise UsageError(
                f"--date_order has {order!r}, and takes dmy, mdy or ymd, alone or as in born=dmy"
            )
        for text in set(self.missing) & set(self.not_missing):
            raise UsageError(f"both --missing and --not_missing have {text!r}")
        if self.validation_where and self.fold_by is not None:
            raise UsageError("give either --validation_where or --fold_by, not both")
        if self.features and self.ignore:
            raise UsageError("give either --features or --ignore, not both")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            self._require("encoding", False, "the name of a text encoding, such as utf-8 or cp1252")

    @property
    def date_orders(self) -> dict[str, str]:
        """By the column's name, which is "" for the order that was given without one."""
        return dict(given.rpartition("=")[::2] for given in self.date_order)

    def _require(self, name: str, holds: bool, allowed: str) -> None:
        if not holds and getattr(self, name) is not None:
            raise UsageError(f"--{name} is {getattr(self, name)!r}, and must be {allowed}")


def _is_mark(character: Any) -> bool:
    return isinstance(character, str) and len(character.encode()) == 1 and character not in "\r\n"
