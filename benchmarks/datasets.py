"""The data sets by name, each made once in the data folder."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import generators
from benchmarks.generators import dense, dense_files, sparse

_QUICK_SHARE = 100


@dataclass(frozen=True)
class Recipe:
    write: Callable[..., None]
    rows: int
    features: int | None = None


RECIPES = {
    "dense.parquet": Recipe(dense, 2_000_000, 100),
    "sparse.libsvm": Recipe(sparse, 1_000_000, 1_000_000),
    "sparse.vw": Recipe(sparse, 1_000_000, 1_000_000),
    "clicks.csv": Recipe(generators.click_log, 5_000_000),
    "mixed.csv": Recipe(generators.mixed_table, 300_000),
    "mixed.jsonl": Recipe(generators.mixed_table, 1_000_000),
    "mixed.avro": Recipe(generators.mixed_table, 1_000_000),
    "lake": Recipe(partial(dense_files, files=100), 2_000_000, 30),
    "lake.delta": Recipe(partial(generators.delta_table, files=100), 2_000_000, 30),
    "lake.iceberg": Recipe(partial(generators.iceberg_table, files=100), 2_000_000, 30),
    "clicks.parquet": Recipe(generators.click_log, 2_000_000),
    "mixed.parquet": Recipe(generators.mixed_table, 245_000),
    "400-files": Recipe(partial(dense_files, files=400), 400_000, 20),
    "medium.parquet": Recipe(dense, 200_000, 100),
    "tall.parquet": Recipe(dense, 20_000_000, 10),
    "wide.parquet": Recipe(dense, 100_000, 2_000),
    "huge.libsvm": Recipe(sparse, 5_000_000, 10_000_000),
    "files": Recipe(partial(dense_files, files=1_000), 1_000_000, 20),
    "gzip.libsvm.gz": Recipe(sparse, 300_000, 100_000),
    "float32.parquet": Recipe(partial(dense, dtype="float32"), 1_000_000, 100),
    "fashion.parquet": Recipe(generators.fashion_mnist, 60_000),
    "rows-2m": Recipe(partial(dense_files, files=10), 2_000_000, 30),
    "rows-20m": Recipe(partial(dense_files, files=100), 20_000_000, 30),
    "features-10m.libsvm": Recipe(sparse, 1_000_000, 10_000_000),
}


def generated(name: str, folder: Path, seed: int, quick: bool) -> Path:
    """The path of a data set. Quick ones have a hundredth of the rows, and of a large feature count."""
    path, recipe = folder / name, RECIPES[name]
    if not path.exists():
        share = _QUICK_SHARE if quick else 1
        shape = [max(1_000, recipe.rows // share)]
        if recipe.features:
            shape.append(max(min(recipe.features, 100), recipe.features // share))
        unfinished = folder / "unfinished" / name
        shutil.rmtree(unfinished.parent, ignore_errors=True)
        unfinished.parent.mkdir(parents=True)
        recipe.write(unfinished, np.random.default_rng(seed), *shape)
        unfinished.rename(path)
    return path
