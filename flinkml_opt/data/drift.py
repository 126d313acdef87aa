"""How far the rows given to a model are from those it was trained on."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from flinkml_opt.data.places import LeftOut
from flinkml_opt.data.remarks import Remarks
from flinkml_opt.serialization import storable

# A share is far above training's when it is this much over twice that, or over halfway from that to all rows.
_MARGIN = 0.05


@storable("drift")
@dataclass
class Drift:
    """For each column, the rows with a value that training never saw, and those with none."""

    rows: int = 0
    unseen: dict[str, int] = field(default_factory=dict)
    missing: dict[str, int] = field(default_factory=dict)
    left_out: LeftOut = field(default_factory=LeftOut)
    remarks: Remarks = field(default_factory=Remarks)

    def merge(self, other: "Drift") -> "Drift":
        return Drift(
            self.rows + other.rows,
            dict(Counter(self.unseen) + Counter(other.unseen)),
            dict(Counter(self.missing) + Counter(other.missing)),
            self.left_out.merge(other.left_out),
            self.remarks.merge(other.remarks),
        )

    def describe(self, missing_in_training: Mapping[str, float]) -> tuple[dict[str, Any], list[str]]:
        report, warnings = self.left_out.describe()
        report |= {**self.remarks.report, "columns": {}}
        warnings += self.remarks.warnings
        for name, usual in missing_in_training.items():
            unseen, missing = (
                counts.get(name, 0) / max(self.rows, 1) for counts in (self.unseen, self.missing)
            )
            report["columns"][name] = {"unseen": unseen, "missing": missing, "missing_in_training": usual}
            if unseen > _MARGIN:
                warnings.append(f"In {unseen:.1%} of the rows, {name!r} has a value that training never saw.")
            if missing > min(2 * usual, (1 + usual) / 2) + _MARGIN:
                warnings.append(
                    f"In {missing:.1%} of the rows, {name!r} is missing, against {usual:.1%} in training."
                )
        return report, warnings
