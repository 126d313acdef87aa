"""How many rows have each value, for the vocabularies that keep only the frequent ones."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

# Past either limit the rarest values are forgotten, and the counts may then depend on how the input was cut.
MOST_VALUES = 2_000_000
MOST_BYTES = 64 << 20
_MOST_PARTS = 64
_ROWS_FOR_A_KEY = 1.15


@dataclass
class Tally:
    # Arrow arrays of text or numbers, each with its counts. A value may be in several, until they are summed.
    parts: list[tuple[Any, np.ndarray]] = field(default_factory=list)
    rows: int = 0
    # Whether it passed a limit with hardly a value twice, as a key does. Then only repeats are counted.
    is_key: bool = False

    @classmethod
    def of(cls, values: Any, counts: np.ndarray) -> "Tally":
        # This also copies, without which a slice would travel with all that it was cut from.
        used = counts > 0
        return cls([(_chosen(values, used), counts[used])] if used.any() else [], int(counts.sum()))

    def merge(self, other: "Tally", distinct: int = 0) -> "Tally":
        """`distinct` is about how many values both have, if that is known."""
        self.parts, self.rows = self.parts + other.parts, self.rows + other.rows
        seldom_repeats = self.rows < _ROWS_FOR_A_KEY * distinct
        self.is_key |= other.is_key or (
            seldom_repeats and (distinct > MOST_VALUES or self.nbytes > MOST_BYTES)
        )
        if self.is_key:
            self.parts = [(_chosen(v, n > 1), n[n > 1]) for v, n in self.parts if n.max() > 1]
        elif seldom_repeats and len(self.parts) <= _MOST_PARTS:  # summing would save nothing
            return self
        sizes = [len(counts) for _, counts in self.parts]
        # Summing only when the later parts outgrow the first keeps the whole cost linear.
        if len(sizes) > 1 and (sum(sizes) >= 2 * sizes[0] or len(sizes) > _MOST_PARTS + sizes[0] // 100):
            values, counts = self.summed()
            room = min(MOST_VALUES, len(values) * MOST_BYTES // values.nbytes)
            if len(values) > room:
                kept = np.argsort(-counts, kind="stable")[: room // 2 + 1]
                values, counts = _chosen(values, kept), counts[kept]
            self.parts = [(values, counts)]
        return self

    def summed(self) -> tuple[Any, np.ndarray]:
        """Of a tally that has parts."""
        import pyarrow as pa

        from flinkml_opt.data.arrow import to_numpy

        encoded = pa.concat_arrays([values for values, _ in self.parts]).dictionary_encode()
        counts = np.bincount(to_numpy(encoded.indices), np.concatenate([counts for _, counts in self.parts]))
        return encoded.dictionary, counts.astype(np.int64)

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values, _ in self.parts)

    @property
    def distinct(self) -> int:
        return self.rows if self.is_key else len(self.summed()[1]) if self.parts else 0

    def frequent(self, least: int, most: int) -> tuple[list[Any], np.ndarray]:
        """In sorted order, with their counts: up to `most` values, each in `least` rows or more."""
        import pyarrow.compute as pc

        from flinkml_opt.data.arrow import to_numpy

        if not self.parts:
            return [], np.empty(0, np.int64)
        values, counts = self.summed()
        if len(counts) > most:
            least = max(least, np.partition(counts, -most)[-most])
        values, counts = _chosen(values, counts >= least), counts[counts >= least]
        order = to_numpy(pc.sort_indices(values))
        order = order[np.sort(np.argsort(-counts[order], kind="stable")[:most])]  # the earlier wins a tie
        return _chosen(values, order).to_pylist(), counts[order]


def _chosen(values: Any, which: np.ndarray) -> Any:
    from flinkml_opt.data.arrow import from_numpy

    return (values.filter if which.dtype == bool else values.take)(from_numpy(which))
