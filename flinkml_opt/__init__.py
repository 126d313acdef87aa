"""Linear models on Apache Beam and Flink.

Each name is imported when it is first used, so that only those who need Beam pay for importing it.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from flinkml_opt.data.options import DataOptions
    from flinkml_opt.dataflow.engines.flink.engine import flink_options
    from flinkml_opt.dataflow.gradient_sum import GradientSum
    from flinkml_opt.dataflow.inference import LinearModelHandler
    from flinkml_opt.dataflow.predict import Predict
    from flinkml_opt.errors import (
        DivergenceError,
        FlinkMLError,
        FlinkMLWarning,
        InputError,
        NotConvergedError,
        UsageError,
    )
    from flinkml_opt.model.model import Model
    from flinkml_opt.objective.blocks import Block
    from flinkml_opt.objective.loss_functions import (
        GenericLossFunction,
        LinearPrediction,
        LossFunction,
        PredictionFunction,
    )
    from flinkml_opt.objective.losses import (
        HingeLoss,
        LogisticLoss,
        LossTraits,
        PartialLossFunction,
        SquaredLoss,
    )
    from flinkml_opt.objective.named_losses import (
        GammaLoss,
        HuberLoss,
        PoissonLoss,
        SquaredHingeLoss,
        TweedieLoss,
    )
    from flinkml_opt.objective.penalties import (
        ElasticNetRegularization,
        L1Regularization,
        L2Regularization,
        NoRegularization,
        RegularizationPenalty,
    )
    from flinkml_opt.objective.sums import LossSums
    from flinkml_opt.objective.vectors import LabeledVector, WeightVector
    from flinkml_opt.optimizers.gradient_descent import GradientDescent
    from flinkml_opt.optimizers.trainer import Trainer
    from flinkml_opt.optimizers.transform import Train
    from flinkml_opt.solvers.base import Solution
    from flinkml_opt.solvers.sgd.schedules import LearningRateMethod

_NAMES_OF_MODULE = {
    "data.options": "DataOptions",
    "dataflow.engines.flink.engine": "flink_options",
    "dataflow.gradient_sum": "GradientSum",
    "dataflow.inference": "LinearModelHandler",
    "dataflow.predict": "Predict",
    "errors": "DivergenceError FlinkMLError FlinkMLWarning InputError NotConvergedError UsageError",
    "model.model": "Model",
    "objective.blocks": "Block",
    "objective.loss_functions": "GenericLossFunction LinearPrediction LossFunction PredictionFunction",
    "objective.losses": "HingeLoss LogisticLoss LossTraits PartialLossFunction SquaredLoss",
    "objective.named_losses": "GammaLoss HuberLoss PoissonLoss SquaredHingeLoss TweedieLoss",
    "objective.penalties": (
        "ElasticNetRegularization L1Regularization L2Regularization NoRegularization RegularizationPenalty"
    ),
    "objective.sums": "LossSums",
    "objective.vectors": "LabeledVector WeightVector",
    "optimizers.gradient_descent": "GradientDescent",
    "optimizers.trainer": "Trainer",
    "optimizers.transform": "Train",
    "solvers.base": "Solution",
    "solvers.sgd.schedules": "LearningRateMethod",
}
_MODULE_OF_NAME = {name: module for module, names in _NAMES_OF_MODULE.items() for name in names.split()}
__all__ = sorted(_MODULE_OF_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
