"""A loss that holds a run in its seventh pass, until the file `open` is in its folder."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from flinkml_opt import LogisticLoss, PartialLossFunction
from tests.support import wait_until

_calls = itertools.count(1)


@dataclass(frozen=True)
class HeldLoss(PartialLossFunction):
    folder: str
    task = "classification"

    def loss(self, p, y):
        return LogisticLoss().loss(p, y)

    def derivative(self, p, y):
        if p.any() and next(_calls) >= 6:
            Path(self.folder, "waiting").touch()
            wait_until(Path(self.folder, "open").exists, 200)
        return LogisticLoss().derivative(p, y)
