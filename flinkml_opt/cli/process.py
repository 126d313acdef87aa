"""Settings for a process that is ours alone, and so none of a library's business."""

import ctypes
import gc
import logging
import os
import resource

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX and M_ARENA_MAX. Only its first arena can reuse an array
# of over 64 MB, and NumPy's threads take turns to allocate in any case.
_MALLOC_SETTINGS = {-1: 128 << 20, -2: 16 << 20, -4: 0, -8: 1}


def tune_process() -> None:
    # Importing Beam makes millions of objects that stay, and the default would search them again and again.
    gc.set_threshold(100_000)
    # With no handler, Beam would add one, and print as it stops its servers at the exit.
    logging.root.addHandler(logging.NullHandler())
    # The workers are the threads, and BLAS's idle ones would spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's allocator reserves a gigabyte at a time, which `ulimit -d` and `-v` count as used.
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS))
    if any(limit != resource.RLIM_INFINITY for limit in limits):
        os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "64MiB")
    # Each pass frees the large arrays that the next one needs. Memory that is kept need not be faulted in.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for setting, value in _MALLOC_SETTINGS.items():
            mallopt(setting, value)
