"""Two costs in Beam's Python SDK that long jobs never feel, and that dominate a chain of short stages."""

import contextlib
import copy
import threading
from collections.abc import Iterator
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.worker.statesampler import StateSampler, set_current_tracker


def stop_timing_transforms() -> None:
    """Give up Beam's estimates of the time in each transform, for the rest of this process.

    Each bundle starts a sampling thread and ends by waiting for it, and it naps for up to 0.2 s once a
    bundle is old. On Flink every stage's first bundle is as old as the job.
    """
    StateSampler.start = _start_without_sampling


def _start_without_sampling(sampler: StateSampler) -> None:
    sampler.tracked_thread = threading.current_thread()
    set_current_tracker(sampler)  # a user's metrics find their transform by it


def with_remembered_views(options: PipelineOptions) -> PipelineOptions:
    """A copy of `options` for building pipelines, which Beam does with dozens of views for each transform."""
    return _RememberedViews(options._flags, **copy.deepcopy(options._all_options))


@contextlib.contextmanager
def building_quickly(pipeline: Any) -> Iterator[None]:
    """Lend a user's pipeline such options, while transforms that change none of them are applied."""
    options = pipeline._options
    pipeline._options = _RememberedViews(options._flags, **options._all_options)
    try:
        yield
    finally:
        pipeline._options = options


class _RememberedViews(PipelineOptions):
    # Making a view builds an argument parser. A view holds no values of its own, so one can serve all.
    def view_as(self, cls: type) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]
