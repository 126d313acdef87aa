"""Names of columns, which programs respell."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable

# Between two digits a space stays, so that x1_1 is not x11.
_SPACING = re.compile(r"(?<=[^\W\d])[ .]+(?=\w)|(?<=\d)[ .]+(?=[^\W\d])")


def name_key(name: str) -> str:
    """What is left of a column's name without its letter case and its spacing."""
    return _SPACING.sub("", _with_spaces(name))


def _with_spaces(name: str) -> str:
    # `numpy.savetxt` writes "# " before a header, and the first reading rules kept it.
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).removeprefix("# ")).strip().casefold()


class NameIndex:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)
        self._positions: dict[Callable[[str], str], dict[str, list[int]]] = {}

    def find(self, name: str) -> list[int]:
        """The positions of the names that match most closely."""
        for key in (str, _with_spaces, name_key):
            if key not in self._positions:
                positions = defaultdict(list)
                for position, known in enumerate(self._names):
                    positions[key(known)].append(position)
                self._positions[key] = positions
            if found := self._positions[key].get(key(name)):
                return found
        return []


def matched_names(names: Iterable[str], earlier: Iterable[str]) -> dict[str, str]:
    """For each of `names` that has one, its spelling among `earlier`."""
    now, before = dict.fromkeys(names), dict.fromkeys(earlier)
    matched = {name: name for name in now if name in before}
    free = [name for name in before if name not in now]
    index = NameIndex(free)
    for name in now if free else ():
        if name not in matched and len(found := index.find(name)) == 1:
            matched[name] = free[found[0]]
    return matched
