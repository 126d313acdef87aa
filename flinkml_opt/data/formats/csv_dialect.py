"""How a CSV file marks its cells, and how to rewrite any such text as the CSV of RFC 4180."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flinkml_opt.data.streams import next_line

# How far to look for the end of a quoted cell from a place that may be inside it.
LOOKAHEAD = 4 << 20
LONGEST_ROW = 64 << 20
# Mending is slow, so it pauses for the reader to see whether the rows so far are any good.
_MOST_ROWS_MENDED = 50_000
# A sample has only the start of a longer cell.
_LONGEST_NAME = 1000
# In a file of inches, every line looks like the end of a quoted cell.
_MOST_CELLS_PASSED = 32
_LINES_COMPARED = 20
# These are so rare in text that, between quotes, they are more likely delimiters after a stray quote.
_RARE_IN_TEXT = "\t|"
_LINE, _LINE_END = re.compile(rb"[^\r\n]+"), re.compile(rb"\r?\n?")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    # Empty if no character quotes.
    quote: str = '"'
    # "backslash" or "double". None leaves it to the text.
    escape: str | None = None
    # Whether a quote that opens no proper cell is taken for text.
    allows_strays: bool = True
    # Where columns are aligned, the characters of which any run is one delimiter.
    blanks: str = ""
    # How many delimiters that start no cell a line may end in.
    trailing: int = 0
    # Whether spaces may stand between a delimiter and a cell's opening quote.
    padded: bool = False

    def rows(self, text: bytes, start: int = 0) -> Iterator[tuple[int, list[str]]]:
        """The offset and the cells of each row that is not blank. This is slow, and is for samples."""
        text = self._unpadded(self._doubled(text) if self.escape == "backslash" else text)
        quote, delimiter = self.quote.encode(), self.delimiter.encode()
        while line := _LINE.search(text, start):
            offset, start = line.span()
            if self.blanks or (quote and quote in line[0]):
                cells, start = self._cells(text, offset)
            else:
                cells = line[0].split(delimiter)
            for _ in range(self.trailing):
                cells = cells if len(cells) == 1 or cells[-1].strip(b" ") else cells[:-1]
            row = [cell.strip()[:_LONGEST_NAME].decode(errors="replace").strip() for cell in cells]
            if any(row):
                yield offset, [cell.removeprefix(self.quote).removesuffix(self.quote) for cell in row]

    def row_start(self, stream: IO[bytes], offset: int) -> int:
        """The `Boundary` of this dialect, in which a quoted cell may span lines.

        It goes by the nearest quote that can only open a cell or only close one. That can mislead, so the
        reader checks that each part ends outside quotes: if the first starts at a row, then all do.
        """
        first = start = next_line(stream, offset)
        for _ in range(_MOST_CELLS_PASSED if self.quote else 0):
            if (closing := self._closing_quote(stream, start)) is None:
                return start
            start = next_line(stream, closing)
        return first

    def standard(self, text: bytes, columns: int, is_last: bool) -> tuple[bytes, int]:
        """The first whole rows as plain CSV, line for line, and the bytes of `text` that they took."""
        taken = len(text)
        if self.quote and self.quote.encode() in text:
            text = self._unpadded(self._doubled(text) if self.escapes_with_backslash(text) else text)
            if not self._is_proper(text):
                text, taken = self._mended(text, columns, is_last)
        if self.blanks:
            text = self._squeezed(text)
        if self.trailing:
            text = self._patterns.trailing.sub(b"", text)
        return text, taken

    def escapes_with_backslash(self, text: bytes) -> bool:
        """Whether a quoted cell has a quote after a backslash, and the text is proper if that escapes it."""
        if self.escape or not self.quote or b"\\" not in text or not self._patterns.escaped.search(text):
            return self.escape == "backslash"
        return self._end_of_proper_rows(self._doubled(text), 0) >= self._end_of_proper_rows(text, 0)

    def _unpadded(self, text: bytes) -> bytes:
        """Padding before an opening quote is put after it. No offset moves."""
        return self._patterns.padding.sub(rb"\1\3\2", text) if self.padded else text

    def _doubled(self, text: bytes) -> bytes:
        """Escaped quotes as doubled ones. No offset moves."""
        quote = self.quote.encode()
        if not quote:
            return text
        return b"\\\\".join(part.replace(b"\\" + quote, 2 * quote) for part in text.split(b"\\\\"))

    def _cells(self, text: bytes, at: int) -> tuple[list[bytes], int]:
        cells = []
        while found := self._patterns.cell.match(text, at):
            cells.append(found[1])
            at = found.end()
            if not found[2]:
                break
        return [cell for cell in cells if cell] if self.blanks else cells, at

    def _closing_quote(self, stream: IO[bytes], start: int) -> int | None:
        """Where the quoted cell ends that a line starts in, if it starts in one."""
        for reach in (1 << 16, LOOKAHEAD):
            stream.seek(start)
            text = b"\n" + stream.read(min(reach, LOOKAHEAD))
            text = self._doubled(text) if self.escape == "backslash" else text
            if telling := self._patterns.telling_quote.search(text):
                break
        # With no telling quote in sight, the far end is taken to be outside any cell.
        end = (telling.start() if telling[1] is None else telling.end()) if telling else len(text)
        is_inside = text.count(self.quote.encode(), 0, end) % 2 == 1
        closed = self._patterns.rest_of_cell.match(text) if is_inside else None
        return start + closed.end() - 2 if closed else None

    def _is_proper(self, text: bytes) -> bool:
        # Arrow's regular expressions are quicker than Python's, and hold no lock.
        buffers = [None, pa.py_buffer(np.array([0, len(text)], np.int64)), pa.py_buffer(text)]
        whole = pa.Array.from_buffers(pa.large_binary(), 1, buffers)
        return bool(pc.match_substring_regex(whole, self._patterns.proper_text)[0].as_py())

    def _end_of_proper_rows(self, text: bytes, start: int) -> int:
        while start < len(text) and (rows := self._patterns.proper_rows.match(text, start)):
            start = rows.end()
        return start

    def _mended(self, text: bytes, columns: int, is_last: bool) -> tuple[bytes, int]:
        """Cells with stray quotes are quoted properly. A row that stays open is left for later."""
        parts: list[bytes] = []
        quote, done, start = self.quote.encode(), 0, 0
        for _ in range(_MOST_ROWS_MENDED):
            if (start := self._end_of_proper_rows(text, start)) == len(text):
                break
            strays, at = [], start
            while text.startswith(quote, at := _end(self._patterns.proper_cells, text, at)):
                closed = self._patterns.rest_of_cell.match(text, at + 1)
                may_close = not closed and not is_last and len(text) - at < LOOKAHEAD
                if self.allows_strays and not may_close and self._is_stray(text, start, closed, columns):
                    strays.append((at, at := _end(self._patterns.bare_cell, text, at)))
                elif closed:
                    at = closed.end()
                else:
                    return b"".join([*parts, text[done:start]]), start
            for first, end in strays:
                parts += [text[done:first], quote, text[first:end].replace(quote, 2 * quote), quote]
                done = end
            start = _end(_LINE_END, text, at)
        return b"".join([*parts, text[done:start]]), start

    def _is_stray(self, text: bytes, start: int, closed: re.Match[bytes] | None, columns: int) -> bool:
        """Whether the lines that a quote would join, from its row's `start`, are rows by themselves."""
        end = _end(_LINE, text, closed.end() - 1) if closed else len(text)
        lines = [line[0] for line in islice(_LINE.finditer(text, start, end), _LINES_COMPARED)]
        delimiter = self.delimiter.encode()
        width = columns + self.trailing
        fits = [len(line.split() if self.blanks else line.split(delimiter)) == width for line in lines]
        if closed and (len(lines) == 1 or self._patterns.cell_end.match(text, closed.end())):
            return all(fits)
        fits = [fit or len(self._cells(line, 0)[0]) == width for fit, line in zip(fits, lines, strict=True)]
        if closed:
            return any(fits[1:])
        is_cut_short = len(lines) == 1 and not text.endswith((b"\n", b"\r"))
        return fits[0] and 2 * sum(fits) > len(fits) and not is_cut_short

    def _squeezed(self, text: bytes) -> bytes:
        """One delimiter for each run of blanks between two cells."""
        characters = np.frombuffer(text, np.uint8)
        is_blank = (characters == ord(self.blanks[0])) | (characters == ord(self.blanks[-1]))
        is_edge = is_blank | (characters == 10) | (characters == 13)
        if self.quote and self.quote.encode() in text:
            is_blank &= ~self._between_quotes(characters, is_edge)
        stays = ~(is_blank & np.append(True, is_edge[:-1]))
        characters, is_blank = characters[stays], is_blank[stays]
        characters[is_blank] = ord(self.delimiter)
        ends_line = np.append((characters[1:] == 10) | (characters[1:] == 13), True)
        return bytes(characters[~(is_blank & ends_line)])

    def _between_quotes(self, characters: np.ndarray, is_edge: np.ndarray) -> np.ndarray:
        steps, is_open = np.zeros(len(characters), bool), False
        quotes, closed_at = np.flatnonzero(characters == ord(self.quote)), -1
        for at, follows_edge in zip(quotes.tolist(), is_edge[quotes - 1].tolist(), strict=True):
            if is_open or follows_edge or at == closed_at + 1:  # any other is text, as in 5"
                steps[at], is_open, closed_at = True, not is_open, at
        return np.logical_xor.accumulate(steps)

    @cached_property
    def _patterns(self) -> "_Patterns":
        return _Patterns(self)


class _Patterns:
    """The grammar of a dialect. A cell is proper if it has no opening quote, or ends at its closing one."""

    def __init__(self, dialect: Dialect) -> None:
        q, delimiters = _escaped(dialect.quote or "\0"), _escaped(dialect.blanks or dialect.delimiter)
        edge = rf"{delimiters}\r\n"
        rare = delimiters if dialect.allows_strays and dialect.delimiter in _RARE_IN_TEXT else ""
        rest, cell_end = f"(?>[^{q}]*+(?:{q}{q}[^{q}]*+)*){q}", f"(?= *(?![^{edge}]))"
        quoted = f"{q}[^{q}{rare}]*+(?:{q}{q}[^{q}{rare}]*+)*{q}{cell_end}"
        cells = rf"(?>(?:[^{q}\r\n]++|(?<=[^{edge}]){q}|{quoted})*)"
        cell = f"(?:{q}(?:[^{q}{rare}]|{q}{q})*{q} *|[^{q}{edge}][^{edge}]*)?"
        self.proper_text = f"^(?:{cell}[{edge}])*{cell}$"
        self.proper_cells = re.compile(cells.encode())
        self.proper_rows = re.compile(rf"(?:{cells}(?:[\r\n]|\Z)){{1,1000}}".encode())
        self.rest_of_cell, self.cell_end = re.compile(rest.encode()), re.compile(cell_end.encode())
        self.bare_cell = re.compile(f"[^{edge}]*".encode())
        self.cell = re.compile(f"((?:{q}{rest}{cell_end})?[^{edge}]*)([{delimiters}]?)".encode())
        self.escaped = re.compile(rf"{q}(?<![^{edge}]{q})[^{q}]*+(?<=\\){q}".encode())
        self.padding = re.compile(f"([{delimiters}])( +)({q})(?=[^{q}{edge}])".encode())
        more = f"(?:[{delimiters}] *){{0,{max(dialect.trailing - 1, 0)}}}"
        self.trailing = re.compile(rf"[{delimiters}] *+{more}(?![^\r\n])".encode())
        # The group is set for a quote that can only close a cell.
        opens, closes = f"(?<=[{edge}]{q})(?=[^{q}{edge}])", f"(?<=[^{q}{edge}]{q})(?=[{edge}])()"
        self.telling_quote = re.compile(f"{q}(?:{opens}|{closes})".encode())


def _escaped(characters: str) -> str:
    return "".join(rf"\x{ord(character):02x}" for character in characters)


def _end(pattern: re.Pattern[bytes], text: bytes, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start
