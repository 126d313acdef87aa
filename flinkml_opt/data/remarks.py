"""What a reader has to say about its input as a whole."""

from dataclasses import dataclass, field
from typing import Any

from flinkml_opt.serialization import storable


@storable("remarks")
@dataclass(frozen=True)
class Remarks:
    """Chunks carry these to the plan, or to the summary of a prediction. Each is said once."""

    # Keys for `--json`, such as the version of a table.
    report: dict[str, Any] = field(default_factory=dict)
    # What was lost or is in doubt, such as files that were passed over.
    warnings: tuple[str, ...] = ()

    def merge(self, other: "Remarks") -> "Remarks":
        if other == self:
            return self
        return Remarks(self.report | other.report, tuple(sorted({*self.warnings, *other.warnings})))
