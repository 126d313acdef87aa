"""The answer to a slip in a flag. It needs no Beam."""

import difflib
from collections.abc import Iterable

from flinkml_opt.errors import UsageError


def unknown_flag(word: str, known: Iterable[str]) -> UsageError:
    flag = word.partition("=")[0]
    nearest = difflib.get_close_matches(flag.lstrip("-"), known, n=1, cutoff=0.5)
    return UsageError(f"unknown flag {flag}.{f' Did you mean --{nearest[0]}?' if nearest else ''}")
