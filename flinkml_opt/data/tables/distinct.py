"""A summary of a set of 64-bit keys: how many there are, and whether a new key is among them."""

import base64
import zlib
from dataclasses import dataclass, field

import numpy as np

from flinkml_opt.objective.row_keys import Bits, uniform
from flinkml_opt.objective.vectors import Floats

# The count is exact below this, and good to about 3% above it.
SKETCH_SIZE = 1024
_SLOTS = 1 << 20
# With more of the slots taken, a free one says too little. That is at about three million keys.
_MOST_TAKEN = 0.95


@dataclass(frozen=True)
class Distinct:
    # The smallest of the keys' hashes.
    smallest: Floats = field(default_factory=lambda: np.empty(0))
    # Once those are not all: a bit for each slot, set if a hash falls in it.
    bitmap: np.ndarray | None = None

    @classmethod
    def of(cls, keys: Bits) -> "Distinct":
        hashes = np.sort(uniform(keys, 0))
        hashes = np.delete(hashes, np.flatnonzero(hashes[1:] == hashes[:-1]))
        return cls(hashes[:SKETCH_SIZE].copy(), _bitmap(hashes) if len(hashes) > SKETCH_SIZE else None)

    def merge(self, other: "Distinct") -> "Distinct":
        if not (len(self.smallest) and len(other.smallest)):
            return self if len(self.smallest) else other
        hashes = np.union1d(self.smallest, other.smallest)
        bitmaps = [part.bitmap for part in (self, other) if part.bitmap is not None]
        if not bitmaps and len(hashes) <= SKETCH_SIZE:
            return Distinct(hashes)
        return Distinct(hashes[:SKETCH_SIZE].copy(), np.bitwise_or.reduce([_bitmap(hashes), *bitmaps]))

    @property
    def count(self) -> int:
        return len(self.smallest) if self.bitmap is None else round((SKETCH_SIZE - 1) / self.smallest[-1])

    def to_text(self) -> str | None:
        """The slots that are taken, for a model file. None if they are too many to be of use."""
        if self.bitmap is None:
            slots = np.unique(_slots(self.smallest))
        else:
            slots = np.flatnonzero(np.unpackbits(self.bitmap))
        if len(slots) > _MOST_TAKEN * _SLOTS:
            return None
        return base64.b64encode(zlib.compress(np.diff(slots, prepend=0).astype("<u4").tobytes(), 3)).decode()


def slots_of_text(text: str) -> np.ndarray:
    try:
        steps = zlib.decompressobj().decompress(base64.b64decode(text), 4 * _SLOTS)
    except zlib.error as error:
        raise ValueError(f"the values of a hashed column cannot be read: {error}") from error
    return np.frombuffer(steps, "<u4").cumsum(dtype=np.int32)


def estimate_new(keys: Bits, rows: np.ndarray, taken: np.ndarray) -> float:
    """How many rows have a key that the set lacks. `rows` has the count of each key."""
    in_free_slots = rows[~np.isin(_slots(uniform(keys, 0)), taken)].sum()
    # A new key falls on a slot that is taken as often as any slot is.
    return float(in_free_slots / max(1 - len(taken) / _SLOTS, 1 - _MOST_TAKEN))


def _slots(hashes: Floats) -> np.ndarray:
    return (hashes * _SLOTS).astype(np.int32)


def _bitmap(hashes: Floats) -> np.ndarray:
    flags = np.zeros(_SLOTS, bool)
    flags[_slots(hashes)] = True
    return np.packbits(flags)
