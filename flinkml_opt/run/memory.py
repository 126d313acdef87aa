"""The memory that this process may use."""

import math
import os
import resource
from pathlib import Path
from typing import Any

from flinkml_opt.errors import UsageError
from flinkml_opt.solvers.base import Solver

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> float:
    """The least of the machine's memory, the container's, and `ulimit -d`."""
    texts = [Path(path).read_text().strip() for path in _CGROUP_LIMITS if os.path.exists(path)]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(physical, _limit(resource.RLIMIT_DATA), *(float(text) for text in texts if text.isdigit()))


def address_space_limit() -> float:
    return _limit(resource.RLIMIT_AS)


def refuse_what_cannot_fit(solver: Solver[Any], features: int, workers: int) -> None:
    needed, limit = solver.peak_bytes(workers), min(memory_limit(), address_space_limit())
    if needed > limit:
        fewer = ", or lower --parallelism" * (solver.peak_bytes(1) <= limit)
        raise UsageError(
            f"this fit of {features:,} features needs about {needed / 1e9:.1f} GB, and the process may use "
            f"{limit / 1e9:.1f} GB. Give it more memory, or use fewer features (each of --hash_bits "
            f"doubles them), classes or folds{fewer}"
        )


def _limit(kind: int) -> float:
    soft, _ = resource.getrlimit(kind)
    return math.inf if soft == resource.RLIM_INFINITY else soft
