"""Paths and URLs as text."""

import fnmatch
import functools
import os
import re
import secrets
from collections.abc import Callable, Iterable

from flinkml_opt.errors import UsageError

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def absolute(path: str | os.PathLike[str]) -> str:
    """A spelling of `path` that means the same in a worker with another current folder."""
    text = os.fspath(path).removeprefix("file://")
    return text if is_url(text) else os.path.abspath(os.path.expanduser(text))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def temporary_name(path: str) -> str:
    """A new, hidden name beside `path`."""
    return join(path.rpartition("/")[0], f".flinkml-opt-{secrets.token_hex(8)}.tmp")


def is_hidden(name: str, *, folder: bool = False) -> bool:
    return name.startswith(".") or (name.startswith("_") and not (folder and "=" in name))


def glob_leads_to(pattern: list[str], names: list[str]) -> bool:
    """Whether a glob's parts match the first names of a file's path, and nothing past them is hidden."""
    if not names:
        return not pattern
    hidden = is_hidden(names[0], folder=len(names) > 1)
    if not pattern:
        return not hidden and glob_leads_to(pattern, names[1:])
    if pattern[0] == "**":
        return glob_leads_to(pattern[1:], names) or (not hidden and glob_leads_to(pattern, names[1:]))
    visible = is_hidden(pattern[0]) or not hidden
    return visible and fnmatch.fnmatchcase(names[0], pattern[0]) and glob_leads_to(pattern[1:], names[1:])


def resolver() -> Callable[[str], str]:
    """A function from paths to their spellings without links, which follows each folder once."""
    real_folder = functools.cache(os.path.realpath)

    def resolved(path: str) -> str:
        if is_url(path := absolute(path)):
            return path
        folder, name = os.path.split(path)
        return os.path.realpath(path) if os.path.islink(path) else join(real_folder(folder), name)

    return resolved


def refuse_to_replace(output: str, inputs: Iterable[str]) -> None:
    """Raises UsageError if writing the file or folder `output` would remove one of `inputs`."""
    resolved = resolver()
    replaced = resolved(output)
    for path in inputs:
        # The part of the input's path that is as deep as the output's.
        start = "/".join(resolved(path).split("/")[: replaced.rstrip("/").count("/") + 1])
        if start == replaced.rstrip("/") or _is_spelled_twice(start, replaced):
            raise UsageError(f"writing {output} would replace {path}, which this run reads")


def _is_spelled_twice(one: str, other: str) -> bool:
    """Whether two paths lead to one name by way of a second mount, or of a disk that ignores case."""
    try:
        alike = os.path.basename(one).lower() == os.path.basename(other).lower()
        return alike and os.path.samefile(one, other) and (os.path.isdir(one) or os.stat(one).st_nlink == 1)
    except OSError:
        return False
