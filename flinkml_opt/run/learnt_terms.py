"""What is said of the terms that a fit learnt."""

from collections.abc import Sequence
from typing import Any

from flinkml_opt.data.tables.terms.base import Term
from flinkml_opt.data.tables.terms.bins import Bins
from flinkml_opt.data.tables.terms.grammar import written
from flinkml_opt.data.tables.terms.product import Product
from flinkml_opt.solvers.additive.layout import KeptTerm

_MOST_LISTED = 20


def by_importance(terms: Sequence[Term], kept: Sequence[KeptTerm]) -> list[dict[str, Any]]:
    listed: list[dict[str, Any]] = [
        {
            "term": _brief(term) if len(facts.factors) > 1 else str(term),
            "importance": facts.importance,
            "degrees_of_freedom": facts.degrees_of_freedom,
            "penalty": facts.penalty,
        }
        for term, facts in zip(terms, kept, strict=True)
    ]
    return sorted(listed, key=lambda entry: -entry["importance"])


def described(ranked: Sequence[dict[str, Any]], unused: Sequence[str]) -> list[str]:
    lines = [
        "Terms by importance (the standard deviation of their part of the score), and degrees of freedom:"
    ]
    lines += [
        f"  {entry['importance']:10.3g}  {entry['degrees_of_freedom']:8.1f}  {entry['term']}"
        for entry in ranked[:_MOST_LISTED]
    ]
    if len(ranked) > _MOST_LISTED:
        lines.append(f"  and {len(ranked) - _MOST_LISTED:,} more, which --json lists.")
    if unused:
        more = f" and {len(unused) - _MOST_LISTED:,} more" if len(unused) > _MOST_LISTED else ""
        lines.append(f"No term was worth keeping for: {', '.join(unused[:_MOST_LISTED])}{more}.")
    return lines


def _brief(term: Term) -> str:
    """A pair, without the edges of its bins."""
    if isinstance(term, Product):
        return f"{_brief(term.left)}:{_brief(term.right)}"
    return f"bins({written(term.column.name)})" if type(term) is Bins else str(term)
