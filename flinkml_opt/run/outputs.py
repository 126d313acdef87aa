"""Whether a fit's results may go where they are asked to."""

from collections.abc import Sequence

import orjson

from flinkml_opt import storage
from flinkml_opt.errors import UsageError
from flinkml_opt.model.document import FORMAT

_HEAD_BYTES = 1 << 16


def check_outputs(output: str | None, report: str | None, inputs: Sequence[str]) -> None:
    """Fail before the training if writing would, or if it would destroy data."""
    if output and report:
        storage.refuse_to_replace(report, [output])
    for path in filter(None, (output, report)):
        storage.refuse_to_replace(path, inputs)
        storage.check_writable(path)
        if not storage.exists(path):
            continue
        with storage.open_read(path) as stream:
            head = stream.read(_HEAD_BYTES)
        is_model = f'"{FORMAT}"'.encode() in head and head.lstrip().startswith(b"{")
        if is_model and path == report:
            raise UsageError(f"--report {path} would replace a model")
        if not is_model and _holds_rows(head):
            raise UsageError(f"writing {path} would replace what seems to be data. If it is not, remove it")


def _holds_rows(head: bytes) -> bool:
    lines = head.strip().splitlines()
    if head.lstrip()[:15].lower() == b"<!doctype html>":
        return False
    if head.lstrip().startswith(b"{"):  # JSON lines, unless the first line is only the start of an object
        try:
            return len(lines) > 1 and bool(orjson.loads(lines[0]))
        except orjson.JSONDecodeError:
            return False
    # A model that a crash has filled with zeros is no data.
    return len(lines) > 1 or (b"\0" in head and any(head)) or len(head.strip(b"\0")) == _HEAD_BYTES
