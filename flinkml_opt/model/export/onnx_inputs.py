"""An encoding as ONNX: the graph's inputs, and what each adds to the score."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
import pyarrow as pa

from flinkml_opt.data.arrow import from_strings
from flinkml_opt.data.labels import meaning
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Encoding
from flinkml_opt.data.tables.cell_parsing import MISSING
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.columns import CategoryColumn
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.tables.rows import chunks_of_table
from flinkml_opt.errors import UsageError
from flinkml_opt.model.export.onnx_graph import Graph
from flinkml_opt.objective.vectors import Floats


def score_terms(graph: Graph, encoding: Encoding, weights: Floats) -> Iterator[str]:
    """`weights` has a row for each feature."""
    if not isinstance(encoding, TableEncoding):
        yield graph.apply("MatMul", graph.input("features", float, encoding.width), weights)
        return
    if encoding.hashed:
        names = ", ".join(repr(column.name) for column in encoding.hashed)
        raise UsageError(
            f"cannot export to ONNX: the model hashes {names}, and ONNX has no operator that hashes text. "
            "Train without --hash_bits, and --ignore any column that is still hashed"
        )
    sizes = [len(encoding.numbers), len(encoding.with_gaps)]
    sizes += [len(column.levels) for column in encoding.categories] + [c.size for c in encoding.vectors]
    groups = iter(np.split(weights, np.cumsum(sizes)))
    of_numbers, of_gaps = next(groups), next(groups)
    if encoding.numbers:
        yield from _number_terms(graph, encoding, of_numbers, of_gaps)
    for category in encoding.categories:
        yield _category_term(graph, encoding, category, next(groups))
    for vector in encoding.vectors:
        yield graph.apply("MatMul", graph.input(vector.name, float, vector.size), next(groups))


def _number_terms(graph: Graph, encoding: TableEncoding, weights: Floats, of_gaps: Floats) -> Iterator[str]:
    columns = encoding.numbers
    inputs = [graph.apply("Unsqueeze", graph.input(column.name, float), [1]) for column in columns]
    values = graph.apply("Concat", *inputs, axis=1)
    # NaN alone differs from itself.
    tests = [graph.apply("Not", graph.apply("Equal", values, values))]
    tests += [graph.apply("Equal", values, m) for m in map(meaning, encoding.missing) if isinstance(m, float)]
    gaps = reduce(lambda either, test: graph.apply("Or", either, test), tests)
    yield graph.apply("MatMul", graph.apply("Where", gaps, [c.mean for c in columns], values), weights)
    if len(of_gaps):
        by_column = np.zeros_like(weights)
        by_column[[bool(column.missing_share) for column in columns]] = of_gaps
        yield graph.apply("MatMul", graph.cast(gaps, float), by_column)


def _category_term(graph: Graph, encoding: TableEncoding, column: CategoryColumn, weights: Floats) -> str:
    # ONNX can only look a spelling up, so the encoding is asked now what the likely ones mean.
    likely = [
        spelling for level in (*column.levels, *MISSING, *encoding.missing) for spelling in _alike(level)
    ]
    spellings = list(dict.fromkeys(likely))
    alone = TableEncoding(encoding.labels, categories=[column], missing=encoding.missing)
    chunks = chunks_of_table(
        pa.table({column.name: from_strings(spellings)}), DataOptions(), alone, labelled=False
    )
    positions = np.concatenate([column.positions(c) for c in chunks if isinstance(c, TableChunk)])
    unseen = len(weights)
    found = graph.apply(
        "ai.onnx.ml.LabelEncoder",
        graph.input(column.name, object),
        keys_strings=spellings,
        values_int64s=np.where(positions < 0, unseen, positions).tolist(),
        default_int64=unseen,
    )
    return graph.apply("Gather", np.insert(weights, unseen, 0.0, axis=0), found)


def _alike(level: str) -> list[str]:
    """A level as other programs print it, and as it stands after a comma and a space."""
    meant, spellings = meaning(level), [level]
    if not isinstance(meant, str):
        spellings += [str(meant), str(meant).removesuffix(".0"), str(meant).lower(), str(meant).upper()]
    return [*spellings, f" {level}"]
