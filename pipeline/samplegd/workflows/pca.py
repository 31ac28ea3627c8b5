"""The principal components of a dataset, and each row's scores on them."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from samplegd.data.outputs import PartWriter
from samplegd.design.predictor import LinearPredictor
from samplegd.engine.runner import Runner
from samplegd.options import Options
from samplegd.survey.study import Study, study
from samplegd.workflows import views
from samplegd.workflows.results import linear_of
from samplegd.workflows.rowwise import write_scores


@dataclass(frozen=True)
class Projection:
    study: Study
    predictor: LinearPredictor  # from a row to its scores on the kept components
    record: dict[str, Any]


def project(data: Any, options: Options, runner: Runner) -> Projection:
    began = time.perf_counter()
    studied = study(data, options, runner, sample=False, pilot=False)
    layout, found = studied.layout, studied.components(options, levels=True)
    coefficients = np.zeros((found.kept, layout.moments.width))
    coefficients[:, found.features] = found.axes[: found.kept] / found.scales
    coefficients[:, 0] = -coefficients @ layout.means
    record = studied.record() | found.record()
    record |= {
        "columns": [layout.names[j] for j in found.features],
        "scale": options.scale,
        "views": views.overview(studied),
        "means": layout.means[found.features].tolist(),
        "scales": found.scales.tolist(),
        "explained_variance": found.variances.tolist(),
        "components": found.axes[: found.kept].tolist(),
        "seconds": time.perf_counter() - began,
    }
    return Projection(studied, linear_of(studied, coefficients), record)


def pca(data: Any, options: Options, runner: Runner, parts: PartWriter | None = None) -> dict[str, Any]:
    """With `parts`, the scores of the rows that the PCA is of are written there."""
    began = time.perf_counter()
    found = project(data, options, runner)
    if parts is None:
        return found.record
    source, encoding = found.study.source, found.study.encoding
    written = write_scores(source, runner, parts, found.predictor, encoding)
    more = {"parts": written.parts, "passes": found.record["passes"] + 1, "seconds": time.perf_counter() - began}
    return found.record | more | {"files_read": source.files}
