"""From a run's options to its executor. Beam is imported only if they need it."""

import contextlib
from collections.abc import Iterator

from flinkml_opt import storage
from flinkml_opt.run.executor import Executor
from flinkml_opt.run.local import LocalExecutor
from flinkml_opt.run.options import RunOptions


@contextlib.contextmanager
def open_executor(running: RunOptions) -> Iterator[Executor]:
    """URLs work inside this block, with the run's endpoints and credentials."""
    opening: contextlib.AbstractContextManager[Executor]
    if running.options is None and running.stages_per_job is None:
        opening = LocalExecutor.open(running.parallelism)
    else:
        from flinkml_opt.dataflow.engines.selection import open_executor_of_options

        opening = open_executor_of_options(running)
    with opening as executor:
        given = running.stores or storage.Settings.from_options(running.options)
        with storage.using(given if given.values else storage.current_settings()):
            yield executor
