"""A whole fit: of files, through a work directory and the driver, or of rows that stay in memory."""

import contextlib
import logging
import os
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from flinkml_opt import storage
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Chunk
from flinkml_opt.errors import NotConvergedError
from flinkml_opt.objective.sums import merge_all
from flinkml_opt.run.advice import advice_on_terms
from flinkml_opt.run.driver import Driver
from flinkml_opt.run.executor import Executor, retried
from flinkml_opt.run.feeds import Feed, Validation
from flinkml_opt.run.identity import identity_of
from flinkml_opt.run.local import LocalExecutor
from flinkml_opt.run.options import RunOptions
from flinkml_opt.run.outcome import Fit
from flinkml_opt.run.outputs import check_outputs
from flinkml_opt.run.partitions import release
from flinkml_opt.run.planning import WarmStart, initial_weights, make_plan
from flinkml_opt.run.workspace import open_workspace
from flinkml_opt.solvers.base import Method, iterate
from flinkml_opt.threads import available_cores, on_all_cores

_log = logging.getLogger(__name__)


def fit_feed(
    method: Method,
    feed: Feed,
    executor: Executor,
    running: RunOptions,
    warm: WarmStart | None = None,
    validation: Validation | None = None,
) -> Fit:
    output, report = (storage.absolute(path) if path else None for path in (running.output, running.report))
    if report:
        from flinkml_opt.model.report.page import write_report  # a missing extra must fail before training
    check_outputs(output, report, [*feed.paths, *(validation.feed.paths if validation else ())])
    identity, work_dir = None, os.fspath(running.work_dir) if running.work_dir else None
    if work_dir:
        identities = [feed.identity(), *([validation.feed.identity()] if validation else [])]
        identity = identity_of(identities, [method.settings(), feed.options, warm], output, running.resume)

    with (
        open_workspace(executor.in_process, work_dir, identity) as workspace,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(release, workspace)
        driver = Driver(executor, workspace, method, warm)
        staged = replace(driver.stage(feed, validation), is_needed_after=bool(report))
        try:
            fit = Fit(driver.solve(staged, running.on_progress), staged.dataset.plan)
        except NotConvergedError:
            if workspace.lasting:
                _log.info("The checkpoint is kept in %s.", workspace.folder)
            raise
        with driver.keeping_checkpoint():
            fit.advice = advice_on_terms(executor, staged, method, fit.solution)
            if report:
                from flinkml_opt.model.metrics.evaluation import EvaluationQuery

                query = fit.on_its_blocks(EvaluationQuery.of(fit.model))
                write_report(report, fit.model, retried(lambda: executor.sum(staged, method, query)))
            if output:  # last, so that a failed run leaves the old model
                fit.model.save(output)
    resumed = driver.resumed_at
    fit.run = {
        "jobs": executor.jobs,
        "engine": executor.name,
        "parallelism": executor.parallelism,
        "resumed_from": resumed and {"iteration": resumed.iterations, "pass": resumed.passes},
    }
    return fit


def fit_in_memory(
    method: Method, chunks: Sequence[Chunk], options: DataOptions, warm: WarmStart | None
) -> Fit:
    """No file is written, and blocks are views of the chunks where they can be."""
    plan = make_plan(merge_all(on_all_cores(lambda chunk: chunk.profile(), chunks)), options, method, warm)
    solver, blocks = method.solver(plan.summary), on_all_cores(plan.encoding.block, chunks)
    workers = min(available_cores(), len(blocks))
    partitions = [blocks[first::workers] for first in range(workers)]
    with LocalExecutor.open(workers) as executor:
        start = solver.start(initial_weights(plan, solver, warm))
        states = iterate(solver, start, lambda q: executor.sum_blocks(partitions, q, solver.loss_function))
        (state,) = deque(chain([start], states), maxlen=1)
        return Fit(solver.solution(state), plan)
