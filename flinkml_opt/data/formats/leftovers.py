"""Files that lie among an input's data and are none of it."""

import re
from collections.abc import Collection, Sequence

from flinkml_opt.data.places import count_of

_RUN_FOLDER = re.compile(r"(?:^|/)flinkml-run-[0-9a-f]{16}/")
_LEFTOVER_FOLDER = re.compile(r"beam-temp-.*|.*\.(?:tmp|bak|inprogress)|lost\+found|\$RECYCLE\.BIN", re.I)
_LEFTOVER_FILE = re.compile(
    # Unfinished writes and downloads; backups and editors' files; checksums; what desktops leave.
    r".*\.(?:tmp|temp|_COPYING_|inprogress|in-progress|pending|partial|filepart|crdownload|download|gstmp)"
    r"|.*\.\w+\.part|.*\.inprogress\..*"
    r"|.*\.(?:bak\d*|backup|old|orig|rej|save|swp|swo|lock)|.*~|#.*#|~\$.*|.*\.(?:bak|tmp)[-_.][^/]*"
    r"|.*\.(?:crc|md5|sha1|sha256|sha512)"
    r"|Thumbs\.db|desktop\.ini|README(?:\.\w+)?",
    re.I,
)
_COPY = re.compile(
    r"^Copy of |(?: -)? copy(?: \(?\d+\)?)?(?=\.)| \((?:copy|[^()]*conflicted copy[^()]*)\)", re.I
)
_NAMES_SHOWN = 5


def is_of_a_run(below: str) -> bool:
    """Whether a path, from below the input, is in the folder of one of our runs."""
    return _RUN_FOLDER.search(below) is not None


def is_leftover(below: str, pattern: str, others: Collection[str]) -> bool:
    """`below` and `others` are paths from below the input. What a glob spells out is not passed over."""
    *folders, name = below.split("/")
    *spelled_folders, spelled_name = pattern.split("/")
    if any(_LEFTOVER_FOLDER.fullmatch(folder) and "=" not in folder for folder in folders):
        return not any(map(_LEFTOVER_FOLDER.fullmatch, spelled_folders))
    if _LEFTOVER_FILE.fullmatch(name):
        return not _LEFTOVER_FILE.fullmatch(spelled_name)
    original = _COPY.sub("", name)
    return original != name and "/".join([*folders, original]) in others


def describe(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _NAMES_SHOWN:,} more" * (len(paths) > _NAMES_SHOWN)
    return (
        f"Passed over {count_of(len(paths), 'file')} named as temporary, a backup or no data: "
        f"{', '.join(paths[:_NAMES_SHOWN])}{more}. To read such a file, give it to --input by name."
    )
