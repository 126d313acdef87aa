"""A whole fit on Beam: the engine, the work directory, the driver, and the files that result."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

from flinkml_opt import storage
from flinkml_opt.data.formats.files import open_files
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Encoding
from flinkml_opt.dataflow.driver import Driver
from flinkml_opt.dataflow.engines.base import Engine
from flinkml_opt.dataflow.engines.selection import open_engine, use_file_systems
from flinkml_opt.dataflow.staging import Feed, FileFeed
from flinkml_opt.errors import NotConvergedError, UsageError
from flinkml_opt.model.model import Model
from flinkml_opt.run.dataset import release
from flinkml_opt.run.identity import identity_of
from flinkml_opt.run.outcome import Fit
from flinkml_opt.run.planning import WarmStart
from flinkml_opt.run.workspace import open_workspace
from flinkml_opt.solvers.base import Method, Progress

Path = str | os.PathLike[str]

_log = logging.getLogger(__name__)


def fit_files(
    method: Method,
    paths: Any,
    data_options: DataOptions,
    initial_model: Model | Path | None,
    validation: Any,
    options: PipelineOptions | None,
    **running: Any,
) -> Fit:
    options = options or PipelineOptions([])
    use_file_systems(options)
    feed = FileFeed(open_files(paths, data_options))
    files = list(feed.source.files)
    warm = None
    if initial_model is not None:
        warm = WarmStart.of(initial_model if isinstance(initial_model, Model) else Model.load(initial_model))
    if validation is not None:
        held_out = open_files(validation, data_options)
        files += held_out.files
        running["validation"] = (
            held_out.identity(),
            (lambda encoding: FileFeed(open_files(validation, data_options, encoding))),
        )
    models = [x for x in (initial_model, running.get("output")) if isinstance(x, str | os.PathLike)]
    for name, others in (("output", []), ("report", [str(path) for path in models])):
        if running.get(name):
            storage.refuse_to_replace(os.fspath(running[name]), [*(file.path for file in files), *others])
    return fit_on_beam(method, feed, warm, options, **running)


def fit_on_beam(
    method: Method,
    feed: Feed,
    warm: WarmStart | None,
    options: PipelineOptions | None,
    *,
    validation: tuple[Any, Callable[[Encoding], Feed]] | None = None,
    output: Path | None = None,
    report: Path | None = None,
    work_dir: Path | None = None,
    stages_per_job: int | None = None,
    resume: bool = False,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> Fit:
    """`validation` is the identity of the held-out input, and the way to open it."""
    options = options or PipelineOptions([])
    use_file_systems(options)
    output, report, work_dir = (
        storage.absolute(path) if path else None for path in (output, report, work_dir)
    )
    if resume and not work_dir:
        raise UsageError("--resume needs the --work_dir that holds the checkpoint")
    if report:
        from flinkml_opt.model.report import page as reports  # a missing extra must fail before the training
    for path in filter(None, (output, report)):
        storage.check_writable(path)
    identity = None
    if work_dir:
        inputs = [feed.identity(), *(validation[:1] if validation else [])]
        identity = identity_of(inputs, [method.settings(), feed.options, warm], output, resume)
    with open_engine(options) as engine:
        _check_stages_per_job(stages_per_job, engine)
        with open_workspace(engine, work_dir, identity) as workspace, contextlib.ExitStack() as stack:
            stack.callback(release, workspace.folder)
            held_out = validation[1] if validation else None
            driver = Driver(engine, workspace, method, feed, warm, held_out, stages_per_job, on_progress)
            stack.enter_context(_keeping_checkpoint(driver))
            fit = Fit(driver.solve(), driver.dataset.plan, driver.solver.loss_function)
            if report:
                from flinkml_opt.model.metrics.evaluation import EvaluationQuery

                reports.write_report(report, fit.model, driver.sum_over_data(EvaluationQuery.of(fit.model)))
            if output:  # last, so that a failed run leaves the old model
                fit.model.save(output)
    resumed = driver.resumed_at and {
        "iteration": driver.resumed_at.iterations,
        "pass": driver.resumed_at.passes,
    }
    fit.run = {
        "jobs": driver.jobs,
        "engine": engine.name,
        "parallelism": engine.parallelism,
        "resumed_from": resumed,
    }
    return fit


@contextlib.contextmanager
def _keeping_checkpoint(driver: Driver) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        driver.save()
        if isinstance(error, NotConvergedError) and driver.workspace.lasting:
            _log.info("The checkpoint is kept in %s.", driver.workspace.folder)
        raise


def _check_stages_per_job(stages: int | None, engine: Engine) -> None:
    if stages is not None and not 1 <= stages <= engine.most_stages:
        raise UsageError(
            f"stages_per_job is {stages}, and must be from 1 to {engine.most_stages} on {engine.name}"
        )
