"""How a CSV file is laid out: its encoding, delimiter, header and decimal mark."""

import codecs
import contextlib
import csv
import io
import re
import tempfile
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.places import count_of, quoted
from flinkml_opt.data.streams import MAX_ROW_BYTES, TextFile
from flinkml_opt.data.tables.cell_parsing import MISSING
from flinkml_opt.data.tables.selection import name_key
from flinkml_opt.errors import InputError

_SAMPLE_BYTES = 256 << 10
_SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 30_000
_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[.,]?([eE][-+]?\d+)?")
_DIGITS = re.compile(r"[-+\s$€£¥(]*(\d[\d.,]*?)(?:[eE][-+]?\d+)?[\s$€£¥%)]*")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WRITTEN_WITH = {
    ".": re.compile(r"\d+\.\d+|[1-9]\d{0,2}(,\d{3})+(\.\d+)?"),
    ",": re.compile(r"\d+,\d+|[1-9]\d{0,2}(\.\d{3})+(,\d+)?"),
}


@dataclass(frozen=True)
class Layout:
    file: TextFile
    delimiter: str
    decimal: str | None
    # None if the file has no header.
    names: list[str] | None
    columns: int
    # All that comes before the first row of data.
    preamble: bytes
    bytes_per_cell: float
    notes: list[str]

    def fitted_to(self, path: str) -> "Layout | None":
        """This layout for another file, if that has the very same header."""
        if path == self.file.path:
            return self
        file = replace(self.file, path=path)
        if not self.preamble or file.encoding != "utf-8":
            return None
        head = file.head(_SAMPLE_BYTES)
        return replace(self, file=file) if head.startswith(self.preamble) and head.isascii() else None


def sniff(
    path: str, options: DataOptions, known_names: Collection[str], decimal: str | None
) -> Layout | None:
    """None for a file with no rows.

    A row that holds one of `known_names` is the header. `decimal` holds unless the file shows another.
    """
    file = TextFile(path, _encoding(path, options))
    sample = _sample(file)
    bom = codecs.BOM_UTF8 if sample.startswith(codecs.BOM_UTF8) else b""
    lines = io.StringIO(sample[len(bom) :].decode(errors="surrogateescape"), newline="").readlines()
    skipped = options.skip_rows or 0
    delimiter = options.delimiter or _delimiter(lines[skipped : skipped + _SAMPLE_ROWS])
    rows, starts = _rows(lines, skipped, delimiter)
    if not rows:
        if "".join(lines[skipped:]).strip(f' \t\r\n"{delimiter}') or file.head(len(sample) + 1) != sample:
            raise InputError(
                f"{path}: no table starts in its first {len(sample):,} bytes. Is a quote left open?"
            )
        return None
    keys = {name_key(name) for name in known_names if not _NUMBER.fullmatch(name)}
    top = 0 if options.skip_rows is not None else _top_row(rows, keys)
    has_header = _is_header(rows[top:], keys) if options.header is None else options.header
    columns = len(rows[top])
    if not has_header:  # a row above that holds a number is no title, but data with cells missing
        top = next((number for number in range(top) if any(map(_NUMBER.fullmatch, rows[number]))), top)
    body = rows[top + has_header :]
    preamble = bom + "".join(lines[: starts[top + has_header]]).encode(errors="surrogateescape")
    notes = [f"Skipped {count_of(starts[top], 'line')} above the table."] * bool(top)
    if not has_header:
        notes.append("The file has no header, so its columns are known by their positions, from 0.")
    proven, doubtful = (options.decimal, None) if options.decimal else _decimal(body)
    decimal = proven or decimal
    if doubtful and not decimal and delimiter == ";":
        raise InputError(
            f"{path}: {quoted(doubtful)} may be a fraction or be in thousands, and no other number shows "
            "which. Give the decimal mark with --decimal ',' or --decimal '.'"
        )
    if doubtful and not decimal and delimiter != ",":
        notes.append(
            f"The point in {quoted(doubtful)} is read as a decimal mark. If it is not, give --decimal ','."
        )
    if decimal == ",":
        notes.append("The decimal mark is a comma.")
    cells = max(len(lines) * columns, 1)
    names = rows[top] if has_header else None
    return Layout(file, delimiter, decimal, names, columns, preamble, len(sample) / cells, notes)


def _encoding(path: str, options: DataOptions) -> str:
    if options.encoding is not None:
        return codecs.lookup(options.encoding).name.removesuffix("-sig")
    head = TextFile(path).head(4 * _SAMPLE_BYTES)
    is_wide = 10 * head.count(0) > len(head) or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if head.isascii() and not is_wide:
        return "utf-8"
    import charset_normalizer

    if not is_wide and len(head) == 4 * _SAMPLE_BYTES:
        head = head[: head.rfind(b"\n") + 1]  # not within a character
    # A few names cannot tell single-byte encodings apart, so of those only Western Windows' is a candidate.
    for candidates in (
        [["utf_16", "utf_16_le", "utf_16_be", "utf_32"]] if is_wide else [["utf_8"], ["cp1252"]]
    ):
        if best := charset_normalizer.from_bytes(head, cp_isolation=candidates, threshold=100.0).best():
            return codecs.lookup(best.encoding).name
    raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Give --encoding or --format")


def _sample(file: TextFile) -> bytes:
    """Whole lines from the start of the file: a few at least, however long they are."""
    size = _SAMPLE_BYTES
    while len(sample := file.head(size)) == size:
        if max(sample.count(b"\n"), sample.count(b"\r")) >= 8:
            return sample[: max(sample.rfind(b"\n"), sample.rfind(b"\r")) + 1]
        if size >= MAX_ROW_BYTES:
            raise InputError(
                f"{file.path}: its first lines are longer than {MAX_ROW_BYTES >> 20} MB together"
            )
        size *= 4
    return sample


def _delimiter(lines: Sequence[str]) -> str:
    unquoted = [line for line in re.sub(r'"[^"]*"', "x", "".join(lines)).splitlines() if line.strip()]
    candidates = [mark for mark in _DELIMITERS if 2 * sum(mark in line for line in unquoted) > len(unquoted)]
    if len(candidates) < 2:
        spaced = unquoted and not candidates and all(" " in line.strip() for line in unquoted)
        return candidates[0] if candidates else " " if spaced else ","
    import duckdb  # slow to start, and so asked only when there is a choice

    with tempfile.NamedTemporaryFile(suffix=".csv") as file, duckdb.connect(config={"threads": 1}) as engine:
        file.write("".join(lines).encode(errors="replace"))
        file.flush()
        fits = {}
        for mark in candidates:
            query = "SELECT SkipRows, len(Columns) FROM sniff_csv(?, delim = ?, all_varchar = true)"
            with contextlib.suppress(duckdb.Error):
                ((skipped, columns),) = engine.execute(query, [file.name, mark]).fetchall()
                if columns > 1:
                    fits[mark] = skipped, mark == ","  # on a tie, commas are taken for decimal marks
    return min(fits, key=fits.__getitem__) if fits else max(candidates, key=unquoted[0].count)


def _rows(lines: Sequence[str], skipped: int, delimiter: str) -> tuple[list[list[str]], list[int]]:
    """The first rows that are not blank, and the line at which each starts, and the rest after them."""
    reader = csv.reader(lines[skipped:], delimiter=delimiter)
    rows, starts, line, cells = [], [], skipped, 0
    try:
        for row in reader:
            if any(map(str.strip, row)):
                rows.append([cell.strip().removeprefix('"').removesuffix('"') for cell in row])
                starts.append(line)
            line, cells = skipped + reader.line_num, cells + len(row)
            if len(rows) >= _SAMPLE_ROWS or (cells >= _SAMPLE_CELLS and len(rows) >= 20):
                break
    except csv.Error:  # a cell too long for this reader ends the sample
        pass
    return rows, [*starts, line]


def _top_row(rows: Sequence[Sequence[str]], keys: Collection[str]) -> int:
    """The table's first row, below any title."""
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    filled = [sum(map(bool, row)) for row in rows[:50]]
    for number, row in enumerate(rows[:50]):
        if 2 * filled[number] >= width and filled[number] >= min(width, 2) and _names_any(row, keys):
            return number
    for number, row in enumerate(rows[:50]):
        has_numbers = any(map(_NUMBER.fullmatch, row))
        if len(row) == width and (has_numbers or 2 * filled[number] > width):
            return number
    return 0


def _is_header(rows: Sequence[Sequence[str]], keys: Collection[str]) -> bool:
    first, rest = rows[0], [row for row in rows[1:] if len(row) == len(rows[0])]
    if _names_any(first, keys) or (len(first) > 2 and list(first) == list(map(str, range(len(first))))):
        return True
    columns = [set(column).difference(MISSING) for column in zip(*rest, strict=True)] or [set()] * len(first)
    words = [cell not in MISSING and not _NUMBER.fullmatch(cell) for cell in first]
    if any(
        word and below and all(map(_NUMBER.fullmatch, below))
        for word, below in zip(words, columns, strict=True)
    ):
        return True
    recurs = any(cell in below for cell, below in zip(first, columns, strict=True))
    return not recurs and not any(map(_NUMBER.fullmatch, first))


def _names_any(row: Sequence[str], keys: Collection[str]) -> bool:
    return any(name_key(cell) in keys for cell in row)


def _decimal(rows: Sequence[Sequence[str]]) -> tuple[str | None, str | None]:
    """The mark that the numbers prove, or else a number such as 1.234 or 1,234, which proves nothing."""
    votes: Counter[str] = Counter()
    ambiguous = None
    for cell in (cell for row in rows for cell in row if "." in cell or "," in cell):
        if not (digits := _DIGITS.fullmatch(cell)):
            continue
        if _AMBIGUOUS.fullmatch(digits[1]):
            ambiguous = ambiguous or cell
        else:
            votes.update(mark for mark, pattern in _WRITTEN_WITH.items() if pattern.fullmatch(digits[1]))
        if votes.total() >= 500:
            break
    if votes["."] and votes[","]:  # unless commas prevail, they are reported where they stand
        return "," if votes[","] > 10 * votes["."] else None, None
    return (next(iter(votes)), None) if votes else (None, ambiguous)
