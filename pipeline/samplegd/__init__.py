"""Generalized linear models on Parquet that is larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from samplegd.errors import InputError, NotPublished, RunError

if TYPE_CHECKING:
    from samplegd.estimators.functions import compare, load_model, sample
    from samplegd.estimators.glm import SampleGDClassifier, SampleGDRegressor
    from samplegd.estimators.pca import SamplePCA
    from samplegd.estimators.shipping import evaluate, export, train
    from samplegd.examples.gd_regressor import GDRegressor

__version__ = "0.3.0"
__all__ = [
    "GDRegressor",
    "InputError",
    "NotPublished",
    "RunError",
    "SampleGDClassifier",
    "SampleGDRegressor",
    "SamplePCA",
    "compare",
    "evaluate",
    "export",
    "load_model",
    "sample",
    "train",
]

# Imported on first use: they load scikit-learn, which the command line's `--help` and `predict` do without.
_HOMES = {
    "GDRegressor": "examples.gd_regressor",
    "SampleGDClassifier": "estimators.glm",
    "SampleGDRegressor": "estimators.glm",
    "SamplePCA": "estimators.pca",
    "compare": "estimators.functions",
    "evaluate": "estimators.shipping",
    "export": "estimators.shipping",
    "load_model": "estimators.functions",
    "sample": "estimators.functions",
    "train": "estimators.shipping",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
