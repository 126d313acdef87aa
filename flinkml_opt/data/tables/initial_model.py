"""Today's columns beside those of the model that training starts from."""

from collections.abc import Sequence

from flinkml_opt.data.drift import is_far_above
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import READING_RULES, Encoding
from flinkml_opt.data.tables.cells import PLACEHOLDERS, Kind
from flinkml_opt.data.tables.column_statistics import Statistics
from flinkml_opt.data.tables.columns import CategoryColumn, Column, type_of
from flinkml_opt.data.tables.decisions import Decision, listed
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.tables.names import matched_names
from flinkml_opt.data.tables.terms.base import Term
from flinkml_opt.data.tables.terms.making import carried_over
from flinkml_opt.errors import InputError


class InitialColumns:
    """A change in the data stops a nightly job. A change in the reading rules does not."""

    def __init__(self, previous: Encoding | None, statistics: Statistics) -> None:
        model = previous if isinstance(previous, TableEncoding) else None
        self._statistics, columns = statistics, statistics.outline.columns
        self.is_older = model is not None and model.rules < READING_RULES
        inputs = list(model.input_columns if model else ())
        # The first rules took a header of numbers for a row, and knew the columns by their positions.
        positions = list(map(str, range(len(columns))))
        self.had_no_header = self.is_older and inputs == positions != columns
        self._used = {c.name: c for c in model.columns} if model and not self.had_no_header else {}
        self._names = matched_names(columns, [*inputs, *self._used])
        self.hash_bits = model.hash_bits if model else 0
        self._terms = (model.terms or ()) if model else ()
        self.has_named_terms = model is not None and model.has_named_terms

    def terms(self, columns: Sequence[Column]) -> list[Term]:
        """Those of the model's terms whose columns are still used, as terms of today's."""
        pairs = ((self.used(column.name), column) for column in columns)
        return carried_over(
            self._terms, {old.name: new for old, new in pairs if old and type(old) is type(new)}
        )

    def used(self, name: str) -> Column | None:
        return self._used.get(self._names.get(name, name))

    def passed_over(self, name: str) -> bool:
        """Whether the model's input had the column, and the model does without it."""
        return name in self._names and self.used(name) is None

    def compare(self, decisions: Sequence[Decision], options: DataOptions) -> tuple[list[str], list[str]]:
        """The columns that start again at 0, and warnings. Raises InputError if one is lost or changed."""
        present = set(self._names.values())
        if not options.features and (absent := [name for name in self._used if name not in present]):
            raise InputError(
                f"the initial model uses {listed(list(map(repr, absent)))}, which the input lacks. To train "
                "on fewer columns, name them in --features"
            )
        restarted, retold, warnings = [], [], []
        for decision in decisions:
            name, column, earlier = decision.name, decision.column, self.used(decision.name)
            if earlier is None:
                continue
            if self.is_older and self._is_read_anew(decision, earlier):
                restarted.append(name)
            elif (
                column
                and type(column) is not type(earlier)
                and {type_of(column), type_of(earlier)} <= {"text", "prose"}
            ):
                retold.append(name)
            elif column is None:
                raise InputError(
                    f"the initial model uses the column {name!r}, which would be lost, as {decision.reason}. "
                    "To train without it, name it in --ignore"
                )
            elif type_of(column) != type_of(earlier):
                flag = {"text": "--categorical", "numbers": "--numeric"}.get(type_of(earlier))
                raise InputError(
                    f"the column {name!r} holds {type_of(column)} in this input, and {type_of(earlier)} in "
                    f"the initial model{f'. To keep it so, give {flag} {name}' if flag else ''}"
                )
            elif is_far_above(column.missing_share, earlier.missing_share):
                warnings.append(
                    f"In {column.missing_share:.1%} of the rows, {name!r} is missing, against "
                    f"{earlier.missing_share:.1%} for the initial model."
                )
        if restarted:
            warnings.append(
                "Read otherwise than by the release that trained the initial model, so its weights for them "
                f"are not used: {listed(list(map(repr, restarted)))}."
            )
        if retold:
            warnings.append(
                "In another form than in the initial model, so their weights start at 0: "
                f"{listed(list(map(repr, retold)))}."
            )
        return restarted + retold, warnings

    def _is_read_anew(self, decision: Decision, earlier: Column) -> bool:
        statistics, name = self._statistics, decision.name
        if name in statistics.outline.unusable:
            return False
        counts = statistics.counts[statistics.outline.positions[name]]
        if decision.column is None:
            return decision.is_row_number or (type_of(earlier) == "text" and counts[Kind.DATE] > 0)
        change = type_of(earlier), type_of(decision.column)
        if change == ("numbers", "text"):
            return name in statistics.outline.typed_categories or counts[Kind.OPEN_ENDED] > 0
        if change == ("text", "numbers"):
            levels = earlier.levels if isinstance(earlier, CategoryColumn) else ()
            return counts[Kind.PLACEHOLDER] > 0 or not set(levels).isdisjoint(PLACEHOLDERS)
        if change == ("dates", "text"):
            return name in statistics.outline.typed_categories
        return change == ("text", "dates") or (change[0] == change[1] and name in statistics.read_anew)
