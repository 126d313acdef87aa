"""Rows that stay on the workers' own disks: who takes which splits in a job, and clearing up after it.

Beam promises no placement between jobs. So each job starts by asking the workers what they hold.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsDict, AsSingleton

from flinkml_opt import storage
from flinkml_opt.dataflow.job import Job
from flinkml_opt.run.executor import shares_of
from flinkml_opt.run.partitions import Partition
from flinkml_opt.run.staging import InputSplit, receipt_name
from flinkml_opt.run.workspace import remove_abandoned_own_folders

_PARSED_AGAIN = Metrics.counter("flinkml_opt", "splits_parsed_again")


def with_splits(partitions: Any, splits: Sequence[InputSplit], workers: int, job: Job) -> Any:
    """Each `Partition` with its share of the splits."""
    held = partitions | "Inventory" >> beam.Map(_inventory, job) | beam.GroupByKey()
    shares = held | "Assign" >> beam.FlatMap(_assign, splits, workers)
    return partitions | "Take" >> beam.Map(_take, AsDict(shares), splits, job)


def clear_up(partitions: Any, job: Job, run_is_over: Any) -> None:
    """`run_is_over` holds one boolean, once the job has no other work."""
    partitions | "ClearUp" >> beam.Map(_clear_up, job, AsSingleton(run_is_over))


def matched(shares: Sequence[Sequence[str]], held: dict[int, list[str]]) -> dict[int, int]:
    """For each worker a share, the one that it holds most of where that is still free."""
    holders = defaultdict(list)
    for worker, names in sorted(held.items()):
        for name in names:
            holders[name].append(worker)
    taken: dict[int, int] = {}
    left = []
    for number, share in enumerate(shares):
        counts = Counter(worker for name in share for worker in holders[name] if worker not in taken)
        if counts:
            taken[counts.most_common(1)[0][0]] = number
        else:
            left.append(number)
    return taken | dict(zip(sorted(held.keys() - taken.keys()), left, strict=True))


def _inventory(partition: Partition, job: Job) -> tuple[int, tuple[int, list[str]]]:
    with job.working():
        os.utime(folder := partition.workspace.own_folder())
        remove_abandoned_own_folders()
        return 0, (
            partition.number,
            [name for name in os.listdir(folder) if name.startswith(receipt_name(""))],
        )


def _assign(group: Any, splits: Sequence[InputSplit], workers: int) -> list[tuple[int, list[int]]]:
    shares = shares_of(splits, workers)
    receipts = [[receipt_name(splits[place].name) for place in share] for share in shares]
    return [(worker, shares[number]) for worker, number in matched(receipts, dict(group[1])).items()]


def _take(
    partition: Partition, shares: dict[int, list[int]], every: Sequence[InputSplit], job: Job
) -> Partition:
    splits = [every[place] for place in shares[partition.number]]
    with job.working():
        _PARSED_AGAIN.inc(sum(not os.path.exists(s.stager.path(receipt_name(s.name))) for s in splits))
    return replace(partition, splits=splits)


def _clear_up(partition: Partition, job: Job, run_is_over: bool) -> None:
    with job.working():
        folder = partition.workspace.own_folder()
        storage.remove(folder if run_is_over else storage.join(folder, job.name))
