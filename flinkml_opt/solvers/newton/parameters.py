"""The parameters that `Trainer`, the estimators and `train`'s flags share, each declared here alone."""

import math
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, get_args

from flinkml_opt.errors import UsageError
from flinkml_opt.objective.moments import Standardize


@dataclass(kw_only=True, repr=False, eq=False)
class Parameters:
    regularization_constant: float | None = None
    standardize: Standardize = "auto"
    fit_intercept: bool = True
    tolerance: float | None = None
    max_passes: int = 1000
    seed: int = 0


def parameters_of(holder: object) -> dict[str, Any]:
    """Those of the parameters that an optimizer, an estimator or parsed flags set, as keywords."""
    names = (field.name for field in fields(Parameters))
    return {name: value for name in names if (value := getattr(holder, name, None)) is not None}


def check(parameters: Parameters) -> None:
    constant, tolerance, passes = (
        parameters.regularization_constant,
        parameters.tolerance,
        parameters.max_passes,
    )
    if constant is not None and not 0 <= constant < math.inf:
        raise UsageError(f"--regularization_constant is {constant}, and must be 0 or more")
    if parameters.standardize not in get_args(Standardize):
        raise UsageError(f"--standardize is {parameters.standardize!r}, and must be auto, on or off")
    if tolerance is not None and not 1e-14 <= tolerance < 1:
        raise UsageError(f"--tolerance is {tolerance}, and must be at least 1e-14 and below 1")
    if not isinstance(passes, Integral) or passes < 1:
        raise UsageError(f"--max_passes is {passes}, and must be a whole number, 1 or more")
