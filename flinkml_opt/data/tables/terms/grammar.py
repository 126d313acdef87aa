"""The text of `--terms`. It is parsed, and never run as code."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from flinkml_opt.errors import UsageError

AUTO, NONE = "auto", "none"
OF_NUMBERS = ("linear", "log", "bins", "smooth", "levels", "missing")
OF_DATES = ("trend", "hour", "weekday", "month")
FORMS = (*OF_NUMBERS, *OF_DATES, "words")
# In quotes, a quote is written twice.
_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`"""
_TOKEN = re.compile(rf"(?<![^\s,:(])(?:{_QUOTED})(?=\s*(?:[,:)]|$))|.", re.DOTALL)
_CALL = re.compile(r"(\w+)\s*\((.*)\)", re.DOTALL)


@dataclass(frozen=True)
class Factor:
    """A column in one form. With no form, it is the column's default one."""

    column: str
    form: str | None = None
    # For `bins`. A date is its days from 1970.
    edges: tuple[float, ...] = ()


# A term as the user names it: the factors of a product, or just one.
Named = tuple[Factor, ...]


def split_terms(given: str | Iterable[str] | None) -> tuple[str, ...]:
    """Each term's text. Raises UsageError unless all can be parsed."""
    items = [given] if isinstance(given, str) else list(map(str, given or ()))
    texts = tuple(dict.fromkeys(text for item in items for text in _split(item, ",") if text))
    if NONE in texts and len(texts) > 1:
        raise UsageError(f"--terms has {NONE!r}, which must stand alone")
    parse_terms(texts)
    return texts


def parse_terms(texts: Iterable[str]) -> list[Named]:
    """All but `auto` and `none`."""
    return [
        tuple(_factor(part, text) for part in _split(text, ":")) for text in texts if text not in (AUTO, NONE)
    ]


def written(name: str) -> str:
    """A column's name as `--terms` takes it."""
    is_plain = name == name.strip() and name not in (AUTO, NONE) and not re.search(r"""[,:()'"`]""", name)
    return name if is_plain else "'" + name.replace("'", "''") + "'"


def _split(text: str, separator: str) -> list[str]:
    """At each separator that is outside quotes and brackets."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token == "(") - (token == ")")
        if depth < 0:
            break
        if token == separator and not depth:
            parts.append("")
        else:
            parts[-1] += token
    if depth:
        raise UsageError(f"--terms has {text!r}, whose brackets do not match. Put a name with one in quotes")
    return [part.strip() for part in parts]


def _factor(text: str, term: str) -> Factor:
    if not (call := _CALL.fullmatch(text)):
        return Factor(_name(text, term))
    form, (column, *rest) = call[1], _split(call[2], ",")
    if form not in FORMS:
        raise UsageError(
            f"--terms has {term!r}, and {form!r} is none of {', '.join(FORMS)}. "
            "If that is a column's name, put it in quotes"
        )
    if rest and form != "bins":
        raise UsageError(f"--terms has {term!r}, and {form} takes one column and nothing else")
    edges = tuple(_edge(edge, term) for edge in rest)
    if form == "bins" and (not edges or list(edges) != sorted(set(edges))):
        raise UsageError(f"--terms has {term!r}, and bins needs edges that rise, as in bins(age, 25, 40, 65)")
    return Factor(_name(column, term), form, edges)


def _name(text: str, term: str) -> str:
    if not text or text in (AUTO, NONE):
        raise UsageError(f"--terms has {term!r}, which lacks a column's name")
    return text[1:-1].replace(2 * text[0], text[0]) if re.fullmatch(_QUOTED, text) else text


def _edge(text: str, term: str) -> float:
    try:
        if re.match(r"\d{4}-\d\d-\d\d", text):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise UsageError(f"--terms has {term!r}, and {text!r} is neither a number nor a date such as 2024-12-31")
