"""The driver: it has the input staged, runs passes until the solver stops, and keeps the checkpoint."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from flinkml_opt import __version__, storage
from flinkml_opt.data.options import DataOptions
from flinkml_opt.errors import DamagedFileError, FlinkMLError, InputError
from flinkml_opt.run.dataset import Dataset, StagedChunk
from flinkml_opt.run.executor import Executor, Reading, Snapshot, retried
from flinkml_opt.run.feeds import Feed, Validation
from flinkml_opt.run.memory import refuse_what_cannot_fit
from flinkml_opt.run.partitions import StagedInput
from flinkml_opt.run.planning import WarmStart, initial_weights, make_plan
from flinkml_opt.run.staging import Staged, Stager
from flinkml_opt.run.stored import load, store
from flinkml_opt.run.workspace import Workspace
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.base import Method, Progress, Solution, Solver

_CHECKPOINT_SECONDS = 1.0
# A large state is saved less often, so that saving takes about this share of the time.
_CHECKPOINT_SHARE = 0.1

_log = logging.getLogger(__name__)


@dataclass
class Driver:
    executor: Executor
    workspace: Workspace
    method: Method
    warm: WarmStart | None = None

    def __post_init__(self) -> None:
        self.resumed_at: Progress | None = None
        self._saved_passes = 0
        self._save_after = 0.0

    def stage(self, feed: Feed, validation: Validation | None) -> StagedInput:
        """Validation rows can be read only once the training rows have settled the encoding."""
        workspace, workers = self.workspace, self.executor.parallelism
        earlier = self._stored_dataset()
        if earlier and self._is_whole(earlier):
            dataset, stager = earlier, Stager(workspace, False, self.method.picks_rows)
        else:
            can_stay = feed.can_stay_on(workers) and (not validation or bool(validation.feed.paths))
            on_workers = storage.is_url(workspace.folder) and bool(workspace.disk or can_stay)
            stager = Stager(workspace, on_workers, self.method.picks_rows)
            finish = partial(_planned, self.method, feed.options, feed.ordered, on_workers)
            dataset = self._after(
                earlier, retried(lambda: feed.stage(self.executor, stager, finish, self.warm))
            )
        feeds = [(feed, stager)]
        if validation and not dataset.chunks[-1].held_out:
            other, apart = validation.for_encoding(dataset.plan.encoding), replace(stager, held_out=True)
            chunks = retried(lambda: other.stage(self.executor, apart, _held_out_chunks))
            dataset = replace(dataset, chunks=dataset.chunks + chunks)
            feeds.append((other, apart))
        if dataset is not earlier and (workspace.lasting or not self.executor.in_process):
            store(workspace.dataset_path, dataset, checked=True, durable=workspace.lasting)
        if workspace.disk or not dataset.on_workers:
            return StagedInput(workspace, dataset)
        return StagedInput(workspace, dataset, [s for f, by in feeds for s in f.splits(workers, by)])

    def solve(self, staged: StagedInput, on_progress: Callable[[Progress], None] | None) -> Solution:
        plan = staged.dataset.plan
        solver = self.method.solver(plan.summary)
        if self.executor.in_process:
            refuse_what_cannot_fit(solver, plan.summary.features, self.executor.parallelism)
        self._latest: Snapshot = self._resumed(solver) or Snapshot.of(
            solver, solver.start(initial_weights(plan, solver, self.warm))
        )
        with self.keeping_checkpoint():
            while self._latest.query is not None:
                self._latest = retried(lambda: self.executor.advance(staged, self.method, self._latest))
                if time.monotonic() >= self._save_after and self._latest.query is not None:
                    self._checkpoint()
                if on_progress:
                    on_progress(self._latest.progress)
            passes, state = self._latest.progress.passes, self._latest.state
            return solver.solution(state or load(self.workspace.checkpoint_path(passes), verify=True))

    @contextlib.contextmanager
    def keeping_checkpoint(self) -> Iterator[None]:
        """Save the newest state, if that is possible, before an error ends the run."""
        try:
            yield
        except BaseException:
            with contextlib.suppress(FlinkMLError):
                self._checkpoint()
            raise

    def _stored_dataset(self) -> Dataset | None:
        try:
            return load(self.workspace.dataset_path, verify=True) if self.workspace.inherited else None
        except DamagedFileError:
            _log.info("Resuming: the parts of the input that were staged are not parsed again.")
            return None

    def _is_whole(self, dataset: Dataset) -> bool:
        if dataset.on_workers:
            return False
        reading = Reading(_damage_in, context=self.workspace.folder)
        if damage := retried(lambda: self.executor.read(self.workspace, dataset.chunks, reading)):
            _log.warning("Staged data is damaged, and is parsed again: %s.", damage.cause)
        return not damage

    def _after(self, earlier: Dataset | None, staged: Dataset) -> Dataset:
        """Checkpoints hold only for the plan that they were made under."""
        training = sum(chunk.rows for chunk in earlier.chunks if not chunk.held_out) if earlier else None
        if earlier and (earlier.parsed_by, training) == (staged.parsed_by, staged.rows):
            return replace(staged, plan=earlier.plan)
        if self.workspace.inherited and (stale := self.workspace.checkpoints()):
            _log.warning("Starting from pass 0, since what the checkpoint rests on is damaged.")
            storage.remove(*stale.values())
        return staged

    def _resumed(self, solver: Solver[Any]) -> Snapshot | None:
        found = self.workspace.checkpoints() if self.workspace.inherited else {}
        for passes in sorted(found, reverse=True):
            try:
                snapshot = Snapshot.of(solver, load(found[passes], verify=True))
            except DamagedFileError as error:
                _log.warning("A checkpoint is damaged, and its passes are run again: %s.", error)
                storage.remove(found[passes])
                continue
            self.resumed_at, self._saved_passes = snapshot.progress, passes
            _log.info("Resuming from the checkpoint after iteration %d.", snapshot.progress.iterations)
            return snapshot
        return None

    def _checkpoint(self) -> None:
        passes, state, started = self._latest.progress.passes, self._latest.state, time.monotonic()
        if not self.workspace.lasting or passes == self._saved_passes:
            return
        if state is not None:
            store(self.workspace.checkpoint_path(passes), state, checked=True, durable=True)
        storage.remove(*(path for older, path in self.workspace.checkpoints().items() if older < passes))
        self._saved_passes, spent = passes, time.monotonic() - started
        self._save_after = started + max(_CHECKPOINT_SECONDS, spent / _CHECKPOINT_SHARE)


def _planned(
    method: Method,
    options: DataOptions,
    ordered: bool,
    on_workers: bool,
    warm: WarmStart | None,
    staged: Staged | None,
) -> Dataset:
    staged = staged or Staged([], None)
    plan = make_plan(staged.profile, options, method, warm)
    return Dataset(plan, staged.in_order(), ordered, on_workers, __version__)


def _held_out_chunks(context: None, staged: Staged | None) -> list[StagedChunk]:
    if not staged or not (chunks := staged.in_order()):
        raise InputError("the validation input is empty: it has no rows")
    return chunks


@storable("damage")
@dataclass(frozen=True)
class _Damage:
    cause: str

    def merge(self, other: "_Damage") -> "_Damage":
        return self


def _damage_in(folder: str, place: int, chunk: StagedChunk) -> Iterator[_Damage]:
    try:
        load(storage.join(folder, chunk.name), verify=True)
    except DamagedFileError as error:
        yield _Damage(str(error))
