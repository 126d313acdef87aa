"""All cases, the most important first."""

from benchmarks.cases import fits, formats, interfaces, micro, scale, store, tables

_IN_ORDER = [
    *fits.WORKLOADS,
    *micro.CASES,
    tables.MIXED,
    tables.CLICKS,
    *formats.CASES,
    *scale.CASES,
    *store.CASES,
    *interfaces.CASES,
    *fits.SHAPES,
    *fits.SLOW_SHAPES,
]
CASES = {case.name: case for case in _IN_ORDER}
