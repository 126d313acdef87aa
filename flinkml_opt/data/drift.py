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
    unseen: dict[str, float] = field(default_factory=dict)
    missing: dict[str, int] = field(default_factory=dict)
    left_out: LeftOut = field(default_factory=LeftOut)
    remarks: Remarks = field(default_factory=Remarks)
    # The rows with a value that may be unseen or not: a hashed column keeps no list of its levels.
    unknown: dict[str, int] = field(default_factory=dict)
    # The rows with a number far outside training's range, and the least and the greatest of those.
    far: dict[str, tuple[int, float, float]] = field(default_factory=dict)

    def merge(self, other: "Drift") -> "Drift":
        far = self.far | other.far
        for name in self.far.keys() & other.far.keys():
            mine, theirs = self.far[name], other.far[name]
            far[name] = mine[0] + theirs[0], min(mine[1], theirs[1]), max(mine[2], theirs[2])
        return Drift(
            self.rows + other.rows,
            dict(Counter(self.unseen) + Counter(other.unseen)),
            dict(Counter(self.missing) + Counter(other.missing)),
            self.left_out.merge(other.left_out),
            self.remarks.merge(other.remarks),
            dict(Counter(self.unknown) + Counter(other.unknown)),
            far,
        )

    def describe(
        self, missing_in_training: Mapping[str, float], rare_in_training: Mapping[str, float] | None = None
    ) -> tuple[dict[str, Any], list[str]]:
        """In the columns of `rare_in_training`, rare levels count as unseen: they share one feature."""
        report, warnings = self.left_out.describe()
        report |= {**self.remarks.report, "columns": {}}
        warnings += self.remarks.warnings
        for name, usual in missing_in_training.items():
            unseen, missing = self._unseen_share(name), self.missing.get(name, 0) / max(self.rows, 1)
            report["columns"][name] = {"unseen": unseen, "missing": missing, "missing_in_training": usual}
            if rare_in_training and (rare := rare_in_training.get(name)) is not None:
                report["columns"][name]["unseen_in_training"] = rare
                if is_far_above(unseen or 0.0, rare):
                    warnings.append(
                        f"In {unseen:.1%} of the rows, {name!r} has a value that was rare or absent in "
                        f"training, against {rare:.1%} then."
                    )
            elif unseen is not None and unseen > _MARGIN:
                warnings.append(f"In {unseen:.1%} of the rows, {name!r} has a value that training never saw.")
            if is_far_above(missing, usual):
                warnings.append(
                    f"In {missing:.1%} of the rows, {name!r} is missing, against {usual:.1%} in training."
                )
        return report, warnings

    def _unseen_share(self, name: str) -> float | None:
        present, unknown = self.rows - self.missing.get(name, 0), self.unknown.get(name, 0)
        if unknown == present:
            return None if unknown else 0.0
        return min(self.unseen.get(name, 0) * (present / (present - unknown)), present) / self.rows


def is_far_above(share: float, usual: float) -> bool:
    return share > min(2 * usual, (1 + usual) / 2) + _MARGIN
