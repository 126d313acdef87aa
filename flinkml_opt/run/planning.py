"""From the profile of the data to the start of a solver. It needs no Beam."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Encoding, Plan, Profile
from flinkml_opt.data.tables.candidates import Candidates, wants_learnt_penalties
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.errors import InputError, UsageError
from flinkml_opt.model.model import Model
from flinkml_opt.objective.loss_functions import linear_partial_loss
from flinkml_opt.objective.vectors import WeightVector
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.base import Method, Solver

# A solver keeps several arrays of this many weights, at 2 GB each.
MAX_WEIGHTS = 1 << 28


@storable("warm-start")
@dataclass(frozen=True)
class WarmStart:
    weights: WeightVector
    # An earlier model's, whose features are matched by index or name. Bare weights match by position.
    encoding: Encoding | None = None

    @classmethod
    def of(cls, model: Model) -> "WarmStart":
        return cls(model.weight_vector, model.encoding)


def merge_profiles(profiles: Iterable[Profile | None]) -> Profile | None:
    present = [profile for profile in profiles if profile is not None]
    return reduce(lambda merged, profile: merged.merge(profile), present) if present else None


def make_plan(profile: Profile | None, options: DataOptions, method: Method, warm: WarmStart | None) -> Plan:
    if profile is None:
        raise InputError("the input is empty: it has no rows")
    plan = profile.plan(options, method.task, warm.encoding if warm else None)
    summary = plan.summary
    if np.prod(summary.weights_shape) > MAX_WEIGHTS:
        raise InputError(
            f"{summary.classes:,} classes by {summary.features:,} features pass the limit of "
            f"{MAX_WEIGHTS:,} weights"
        )
    return _for_learning(plan, method)


def _for_learning(plan: Plan, method: Method) -> Plan:
    """With candidate terms in place of fixed ones, if their penalties are to be learnt."""
    encoding, summary = plan.encoding, plan.summary
    if not (isinstance(encoding, TableEncoding) and wants_learnt_penalties(encoding)):
        return plan
    obstacle = (
        "--validation_where chooses lambda" if summary.has_validation_rows else method.why_penalty_is_fixed
    )
    if obstacle and encoding.is_auto:
        raise UsageError(
            f"--terms auto learns a penalty for each term, and cannot here: {obstacle}. Do without that, or "
            "name the terms"
        )
    if obstacle:
        return plan
    candidates = Candidates.of(encoding)
    return replace(plan, encoding=candidates, summary=replace(summary, terms=candidates.layouts()))


def initial_weights(plan: Plan, solver: Solver[Any], warm: WarmStart | None) -> WeightVector | None:
    if warm is None:
        return None
    start = warm.weights if warm.encoding is None else _carried_over(warm.weights, warm.encoding, plan)
    shape = plan.summary.weights_shape
    # A user's own prediction function may have as many weights as it likes.
    if linear_partial_loss(solver.loss_function) and start.weights.shape != shape:
        raise UsageError(f"the initial weights have shape {start.weights.shape}, and the data needs {shape}")
    if not (np.isfinite(start.weights).all() and np.isfinite(start.intercept).all()):
        raise UsageError("the initial weights must be finite numbers")
    return start


def _carried_over(weights: WeightVector, previous: Encoding, plan: Plan) -> WeightVector:
    encoding, start = plan.encoding, WeightVector(np.zeros(plan.summary.weights_shape))
    if plan.starts_afresh:
        return start
    positions = encoding.positions_in(previous)
    if (restarted := set(plan.restarted)) and isinstance(encoding, TableEncoding):
        for features, columns in encoding.feature_sources():
            if not restarted.isdisjoint(columns):
                positions[features.start : features.stop] = -1
    moved = np.where(positions >= 0, weights.weights[..., positions], 0.0)
    old, new = previous.labels.classes, encoding.labels.classes
    if old == new:
        return WeightVector(moved, weights.intercept)
    if old and new and encoding.labels.extends(previous.labels):
        rows = [encoding.labels.position_of(label) for label in old]
        if len(new) == 2:  # the other class may be the positive one now
            sign = 1.0 if rows[1] else -1.0
            return WeightVector(sign * moved, sign * weights.intercept)
        start.weights[rows], start.intercept[rows] = moved, weights.intercept
        return start
    raise InputError(
        f"the initial model has {_describe(old)}, and the input has {_describe(new)}. "
        "Train without an initial model"
    )


def _describe(classes: Sequence[Any] | None) -> str:
    if classes is None:
        return "numbers as labels"
    return f"the classes {', '.join(map(repr, classes[:10]))}{', ...' if len(classes) > 10 else ''}"
