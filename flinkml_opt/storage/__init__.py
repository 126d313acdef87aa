"""Files by path or URL: listing, reading and atomic replacement, alike on every file system.

A path that names nothing is the user's mistake (InputError or UsageError). Any other failure is a
StorageError, which a later run may not meet. What differs between file systems is in `local` and `stores`.
"""

from flinkml_opt.storage.base import FileInfo
from flinkml_opt.storage.files import (
    atomic_write,
    check_writable,
    exists,
    fetch_ahead,
    list_files,
    list_inputs,
    make_private_folder,
    move,
    open_read,
    read_bytes,
    remove,
    stat,
)
from flinkml_opt.storage.paths import absolute, is_url, join, refuse_to_replace
from flinkml_opt.storage.settings import Settings, current_settings, using

__all__ = [
    "FileInfo",
    "Settings",
    "absolute",
    "atomic_write",
    "check_writable",
    "current_settings",
    "exists",
    "fetch_ahead",
    "is_url",
    "join",
    "list_files",
    "list_inputs",
    "make_private_folder",
    "move",
    "open_read",
    "read_bytes",
    "refuse_to_replace",
    "remove",
    "stat",
    "using",
]
