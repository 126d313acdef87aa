"""From pipeline options to an engine."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from flinkml_opt.dataflow.engines import direct, other
from flinkml_opt.dataflow.engines.base import Engine
from flinkml_opt.dataflow.engines.flags import COMMAND_FLAGS
from flinkml_opt.errors import UsageError
from flinkml_opt.threads import single_threaded_blas

_DIRECT = ("direct", "switchingdirect", "fnapi", "bundlebaseddirect")
_FLINK = ("flink", "portable")
_CHECKED: weakref.WeakSet[PipelineOptions] = weakref.WeakSet()


def use_file_systems(options: PipelineOptions) -> None:
    """Give Beam's file systems their endpoints and credentials. Call it before any URL is used."""
    FileSystems.set_options(options)


def options_of_command(beam_flags: Sequence[str], own_flags: Sequence[str]) -> PipelineOptions:
    """Checked before any input is opened, so that a slip in a flag is not reported as bad input."""
    COMMAND_FLAGS.update(own_flags)
    options = PipelineOptions(beam_flags)
    _refuse_flags_of_no_use(options)
    _CHECKED.add(options)
    use_file_systems(options)
    return options


def _refuse_flags_of_no_use(options: PipelineOptions) -> None:
    """As far as that can be told without a job server."""
    standard = options.view_as(StandardOptions)
    if standard.streaming:
        raise UsageError("--streaming does not apply: the input is bounded, and the jobs are batch jobs")
    if _family(standard.runner) in _DIRECT:
        direct.refuse_flags_of_others(options)


@contextmanager
def open_engine(options: PipelineOptions) -> Iterator[Engine]:
    standard = options.view_as(StandardOptions)
    if options not in _CHECKED:
        _refuse_flags_of_no_use(options)
    use_file_systems(options)
    with single_threaded_blas():
        if _family(standard.runner) in _DIRECT:
            yield direct.DirectEngine(options)
        elif _family(standard.runner) in _FLINK:
            from flinkml_opt.dataflow.engines.flink.engine import open_flink

            with open_flink(options) as engine:
                yield engine
        else:
            yield other.OtherEngine(options)


def most_stages_of(pipeline: Any) -> int:
    """How many chained stages the runner of a user's own pipeline can plan."""
    if _family(pipeline.runner) in _DIRECT:
        return direct.MOST_STAGES
    if _family(pipeline.runner) in _FLINK:
        from flinkml_opt.dataflow.engines.flink.engine import most_stages

        return most_stages(pipeline._options)
    return other.MOST_STAGES


def _family(runner: Any) -> str:
    name = runner or "direct" if isinstance(runner, str | None) else type(runner).__name__
    return name.rpartition(".")[2].lower().removesuffix("runner")
