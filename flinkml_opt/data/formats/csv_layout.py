"""How a CSV file is laid out: its encoding, dialect, header and decimal mark."""

import codecs
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, islice

from flinkml_opt.data.formats.csv_dialect import LONGEST_ROW, LOOKAHEAD, Dialect
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.places import count_of, quoted
from flinkml_opt.data.streams import TextFile
from flinkml_opt.data.tables.cell_parsing import MISSING
from flinkml_opt.data.tables.names import name_key
from flinkml_opt.errors import InputError
from flinkml_opt.storage import FileInfo

_SAMPLE_BYTES = 256 << 10
_SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 30_000
_MOST_TITLE_ROWS = 50
# Of two that fit as well, the first is taken: commas may be decimal marks.
_DELIMITERS = "\x01;\t|,"
_LINE_END = re.compile(rb"\r\n?|\n|\Z")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[.,]?([eE][-+]?\d+)?")
_DIGITS = re.compile(r"[-+\s$€£¥(]*(\d[\d.,]*?)(?:[eE][-+]?\d+)?[\s$€£¥%)]*")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WRITTEN_WITH = {
    ".": re.compile(r"\d+\.\d+|[1-9]\d{0,2}(,\d{3})+(\.\d+)?"),
    ",": re.compile(r"\d+,\d+|[1-9]\d{0,2}(\.\d{3})+(,\d+)?"),
}


Rows = Sequence[list[str]]


@dataclass(frozen=True)
class Layout:
    file: TextFile
    dialect: Dialect
    decimal: str | None
    # None if the file has no header.
    names: list[str] | None
    columns: int
    # All that comes before the first row of data.
    preamble: bytes
    bytes_per_cell: float
    notes: list[str]
    # R quotes all text, names included, and writes a gap as a bare NA.
    quotes_names: bool

    def fitted_to(self, listed: FileInfo) -> "Layout | None":
        """This layout for another file, if that has the very same header over rows as wide."""
        if listed.path == self.file.path:
            return self
        file = replace(self.file, path=listed.path, size=listed.size)
        if not self.preamble or file.encoding != "utf-8" or self.dialect.trailing:
            return None
        head = file.head(_SAMPLE_BYTES)
        if not head.startswith(self.preamble) or not head.isascii():
            return None
        widths = [len(row) for _, row in islice(self.dialect.rows(head, len(self.preamble)), 1)]
        return replace(self, file=file) if widths in ([], [self.columns]) else None


class KnownNames:
    """The names of columns that the user or the model gave, which show a row to be the header."""

    def __init__(self, names: Collection[str] = ()) -> None:
        self._names = set(names)
        self._numbers = set(filter(_NUMBER.fullmatch, names))
        self._keys = set(map(name_key, self._names - self._numbers))

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def any_in(self, row: Sequence[str]) -> bool:
        return any(name_key(cell.lstrip("# ")) in self._keys or name_key(cell) in self._keys for cell in row)

    def are_numbers_of(self, row: Sequence[str]) -> bool:
        """Whether the row has names that are numbers. One alone may be a value, or a column's position."""
        numbers = [cell for cell in row if _NUMBER.fullmatch(cell)]
        known = self._numbers.intersection(numbers)
        if len(self._numbers) > 1:
            return bool(known) and len(known) in (len(numbers), len(self._numbers))
        return any(not re.fullmatch(r"-?\d+", name) or int(name) >= len(row) for name in known)


def sniff(listed: FileInfo, options: DataOptions, known: KnownNames, decimal: str | None) -> Layout | None:
    """None for a file with no rows. `decimal` holds unless the file shows another."""
    path = listed.path
    file = TextFile.listed(listed, options.encoding or _encoding(listed))
    sample = _sample(file, options.skip_rows or 0)
    start = len(codecs.BOM_UTF8) * sample.startswith(codecs.BOM_UTF8)
    for line_end in islice(_LINE_END.finditer(sample), options.skip_rows or 0):
        start = line_end.end()
    dialect, rows, starts = _dialect(sample, start, options, known)
    if not rows:
        if file.head(len(sample) + 1) != sample:
            raise InputError(
                f"{path}: no table starts in its first rows, or one is past {LONGEST_ROW >> 20} MB"
            )
        return None
    width = _usual_width(rows)
    top = 0 if options.skip_rows is not None else _top_row(rows, width, known)
    names, notes = _names(rows[top:], width, options, known, path)
    columns = len(names or rows[top])
    if not names:  # a row above that holds a number is no title, but data with cells missing
        top = next((number for number in range(top) if _holds_data(rows[number])), top)
    if top:
        notes.insert(
            0, f"Skipped {count_of(len(sample[: starts[top]].splitlines()), 'line')} above the table."
        )
    first_row = top + bool(names)
    decimal = _decimal_mark(rows[first_row:], options.decimal, decimal, dialect.delimiter, path, notes)
    bytes_per_cell = starts[-1] / (len(rows) * columns)
    quotes_names = bool(names and dialect.quote) and sample.startswith(dialect.quote.encode(), starts[top])
    preamble = sample[: starts[first_row]]
    return Layout(file, dialect, decimal, names, columns, preamble, bytes_per_cell, notes, quotes_names)


def _encoding(file: FileInfo) -> str:
    head = TextFile.listed(file).head(4 * _SAMPLE_BYTES)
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
            return best.encoding
    raise InputError(f"{file.path} is not text in UTF-8, UTF-16 or Windows-1252. Give --encoding or --format")


def _sample(file: TextFile, skipped: int) -> bytes:
    """Whole lines from the start of the file: a few at least, and if possible not half of a quoted cell."""
    size = _SAMPLE_BYTES
    while len(sample := file.head(size)) == size:
        sample = sample[: max(sample.rfind(b"\n"), sample.rfind(b"\r", 0, -1)) + 1]
        is_closed = sample.count(b'"') % 2 == 0 or size >= LOOKAHEAD
        if (
            is_closed and max(sample.count(b"\n"), sample.count(b"\r")) >= skipped + 8
        ) or size >= LONGEST_ROW:
            break
        size *= 4
    return sample


def _dialect(
    sample: bytes, start: int, options: DataOptions, known: KnownNames
) -> tuple[Dialect, Rows, list[int]]:
    """The dialect that fits best, its first rows, and the offset of each of those and of the rest."""
    quote = "" if options.quote == "none" else options.quote or '"'
    readings = []
    for dialect in _candidates(
        sample[start:], Dialect(",", quote, options.escape, not options.quote), options
    ):
        if dialect.escapes_with_backslash(sample[start:]):
            dialect = replace(dialect, escape="backslash")
        rows, starts = _first_rows(dialect, sample, start)
        # Unless it is to be the label, an empty last column is kept: it may have values further on.
        if str(options.label) == "-1" and not any(row[-1] for row in rows) and not _misfits(rows):
            dialect = replace(dialect, trailing=1)
            rows, starts = _first_rows(dialect, sample, start)
        readings.append((dialect, rows, starts))
        readings += [
            (other, *_first_rows(other, sample, start)) for other in _remedies(dialect, rows, sample)
        ]

    def faults(reading: tuple[Dialect, Rows, list[int]]) -> tuple[bool, bool, float]:
        dialect, rows, _ = reading
        width = _usual_width(rows)
        is_named = any(abs(len(row) - width) < 2 and known.any_in(row) for row in rows[:_MOST_TITLE_ROWS])
        rows = list(dropwhile(_is_comment, rows))
        # Spaces are in all text, so they delimit only where nearly every row agrees.
        body = rows[next((n for n, row in enumerate(rows) if len(row) == width), 0) :]
        is_text = dialect.delimiter == " " and not options.delimiter and 10 * _misfits(body) > len(body)
        return is_text, not is_named, _misfits(rows) / max(len(rows), 1) + (width < 2)

    return min(readings, key=faults) if readings[1:] else readings[0]


def _candidates(text: bytes, plain: Dialect, options: DataOptions) -> Iterator[Dialect]:
    """Dialects that might fit, with those to prefer first."""
    aligned = replace(plain, delimiter=" ", blanks=" \t")
    if options.delimiter:
        yield aligned if options.delimiter == "whitespace" else replace(plain, delimiter=options.delimiter)
        return
    unquoted = re.sub(rb'(?<![^,;|\s])"[^"]*"', b"x", text).splitlines()[:_SAMPLE_ROWS]
    lines = [line for line in unquoted if line.strip()]

    def in_most(pattern: str) -> bool:
        return 2 * sum(map(bool, map(re.compile(pattern.encode()).search, lines))) > len(lines)

    marks = [mark for mark in _DELIMITERS if in_most(re.escape(mark))]
    if marks == ["\t"] and in_most(r"\d  +[-\d]"):
        yield aligned
    yield from (replace(plain, delimiter=mark) for mark in marks)
    if "\t" in marks:
        yield from (replace(plain, delimiter="\t", blanks="\t"), aligned)
    elif not marks or (marks == [","] and not in_most(r"\D,|,\D")):  # commas only within numbers
        if in_most(r"\S \s*\S") and len(lines[0].split()) + lines[0].startswith(b"#") > 1:
            yield from [aligned] * in_most(r"^ | $|  ") + [replace(plain, delimiter=" "), aligned]
        yield from [plain] * (not marks)


def _remedies(dialect: Dialect, rows: Rows, sample: bytes) -> Iterator[Dialect]:
    """Variants of a dialect in which rows of differing widths might agree."""
    if not _misfits(rows):
        return
    if 10 * sum(not row[-1] for row in rows[1:]) >= len(rows):
        for count in sorted({1, max(_usual_width(rows) - len(rows[0]), 1)}):
            yield replace(dialect, trailing=count)
    if (
        dialect.delimiter != " "
        and dialect.quote
        and f"{dialect.delimiter} {dialect.quote}".encode() in sample
    ):
        yield replace(dialect, padded=True)


def _first_rows(dialect: Dialect, sample: bytes, start: int) -> tuple[Rows, list[int]]:
    rows: list[list[str]] = []
    starts, cells = [], 0
    for offset, row in dialect.rows(sample, start):
        starts.append(offset)
        if len(rows) >= _SAMPLE_ROWS or (cells >= _SAMPLE_CELLS and len(rows) >= 20):
            return rows, starts
        rows.append(row)
        cells += len(row)
    return rows, [*starts, len(sample)]


def _usual_width(rows: Rows) -> int:
    return Counter(map(len, reversed(rows))).most_common(1)[0][0] if rows else 0


def _misfits(rows: Rows) -> int:
    width = _usual_width(rows)
    return sum(len(row) != width for row in rows)


def _is_comment(row: Sequence[str]) -> bool:
    return row[0] == "#" or row[0].startswith(("# ", "##"))


def _holds_data(row: Sequence[str]) -> bool:
    return not _is_comment(row) and any(map(_NUMBER.fullmatch, row))


def _top_row(rows: Rows, width: int, known: KnownNames) -> int:
    """The table's first row, below any title."""
    candidates = [_as_header(rows[n : n + 2], width, known) for n in range(min(len(rows), _MOST_TITLE_ROWS))]
    filled = [sum(map(bool, row)) for row in candidates]
    # Of several comments, only the last can be the header.
    for number in range(min(len(filled), len(rows) - 1)):
        filled[number] *= not (_is_comment(rows[number]) and _is_comment(rows[number + 1]))
    named = [
        number
        for number, row in enumerate(candidates)
        if 2 * filled[number] >= width - 1 and filled[number] >= min(width, 2) and known.any_in(row)
    ]
    if named:  # a title may name a column too
        return next((number for number in named if len(candidates[number]) == width), named[0])
    for number, row in enumerate(candidates):
        if len(row) == width and (_holds_data(row) or 2 * filled[number] > width):
            above = candidates[number - 1] if number else []
            is_short_header = len(above) == width - 1 > 1 and all(above) and not _holds_data(above)
            return number - (is_short_header and _holds_data(row) and not _is_comment(rows[number - 1]))
    return 0


def _as_header(rows: Rows, width: int, known: KnownNames) -> list[str]:
    """The first of two rows, without the mark of `numpy.savetxt` or any empty cells past the table."""
    row = rows[0]
    if _is_comment(row) and row[0] not in known and not row[0].lower().startswith("# of "):
        # Its header is free text, which need not have the delimiter of the rows.
        words = re.findall(r"[^\s,;]+", " ".join(row).lstrip("#"))
        if len(words) == width and _holds_data(rows[-1]):
            return words
        if row[0] != "#" or len(row) > width:
            row = [row[0].lstrip("# "), *row[1:]][row[0] == "#" :]
    return row if any(row[width:]) else row[:width]


def _names(
    rows: Rows, width: int, options: DataOptions, known: KnownNames, path: str
) -> tuple[list[str] | None, list[str]]:
    """The names in the first row, if it is a header, and notes for a person."""
    first, body = _as_header(rows[:2], width, known), rows[1:]
    is_short = bool(body) and all(len(row) == len(first) + 1 for row in body[:20])
    has_header = options.header
    if has_header is None:
        has_header = (is_short and not _holds_data(first)) or _is_header(first, body, known)
    if not has_header:
        return None, ["The file has no header, so its columns are known by their positions, from 0."]
    if options.row_names is False or not (is_short or options.row_names):
        return first, []
    starts = [row[0] for row in body]
    are_names = len(set(starts)) == len(starts) and not any(re.fullmatch(r"|-?\d*[.,]\d+", s) for s in starts)
    if not options.row_names and not (are_names and any(row[-1] for row in body)):
        raise InputError(
            f"{path}: the header has {count_of(len(first), 'name')}, and the rows {len(first) + 1} cells. "
            "If the first cell is the row's name, give --row_names. Otherwise add the name that is missing"
        )
    names = ["", *first[1:]] if body and len(first) == width else ["", *first]
    return names, ["The first cell of each row is read as the row's name. If it is not, give --row_names no."]


def _is_header(first: list[str], body: Rows, known: KnownNames) -> bool:
    if known.any_in(first) or (len(first) > 2 and first == list(map(str, range(len(first))))):
        return True
    rest = [row for row in body if len(row) == len(first)]
    columns = [set(column).difference(MISSING) for column in zip(*rest, strict=True)] or [set()] * len(first)
    words = [cell not in MISSING and not _NUMBER.fullmatch(cell) for cell in first]
    if any(
        word and below and all(map(_NUMBER.fullmatch, below))
        for word, below in zip(words, columns, strict=True)
    ):
        return True
    recurs = [cell in below for cell, below in zip(first, columns, strict=True)]
    if known.are_numbers_of(first):
        return not all(recurs)
    return not any(recurs) and not any(map(_NUMBER.fullmatch, first))


def _decimal_mark(
    rows: Rows, given: str | None, assumed: str | None, delimiter: str, path: str, notes: list[str]
) -> str | None:
    proven, doubtful = (given, None) if given else _decimal(rows)
    decimal = proven or assumed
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
    return decimal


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
