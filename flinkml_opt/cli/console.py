"""What a person sees: messages and progress on stderr, and the result on stdout."""

import contextlib
import json
import logging
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flinkml_opt.solvers.base import Progress

_LOG_LINE_SECONDS = 5.0
# Users' text reaches messages, and must not move the cursor or recolour a terminal.
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}

_log = logging.getLogger("flinkml_opt")


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        # Looked up each time, since a progress bar stands in for it while it is shown.
        print(prefix + record.getMessage().translate(_CONTROLS), file=sys.stderr, flush=True)


@contextlib.contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Show this package's messages."""
    ours = _Stderr()
    _log.addHandler(ours)
    _log.setLevel(logging.INFO)
    try:
        yield
    finally:
        _log.removeHandler(ours)
        _log.setLevel(logging.NOTSET)


def set_quiet(quiet: bool) -> None:
    _log.setLevel(logging.WARNING if quiet else logging.INFO)


def print_json(result: dict[str, Any]) -> None:
    print_text(json.dumps(result))


def print_text(text: str) -> None:
    # A reader such as `head` may have seen enough, and the command still has files to write.
    with contextlib.suppress(BrokenPipeError):
        print(text.translate(_CONTROLS))


@contextlib.contextmanager
def showing_progress() -> Iterator[Callable[["Progress"], None]]:
    """A bar on a terminal, and a plain line every few seconds in a log."""
    if not (sys.stderr.isatty() and _log.isEnabledFor(logging.INFO)):
        yield _progress_lines()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(), bars.TimeElapsedColumn(), bars.TextColumn("{task.description}")
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("reading", total=None)
        yield lambda now: bar.update(
            task, description=_describe(now), completed=now.passes, total=now.passes + now.passes_left
        )


def _progress_lines() -> Callable[["Progress"], None]:
    due = 0.0

    def show(now: "Progress") -> None:
        nonlocal due
        if time.monotonic() >= due and now.objective is not None:
            due = time.monotonic() + _LOG_LINE_SECONDS
            _log.info("%s", _describe(now))

    return show


def _describe(now: "Progress") -> str:
    objective = "" if now.objective is None else f", objective {now.objective:.10g}"
    return f"iteration {now.iterations}, pass {now.passes}{objective}"
