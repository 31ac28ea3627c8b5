"""The principal components of a dataset, and each row's scores on them."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.data.outputs import PartWriter
from samplegd.design.predictor import LinearPredictor
from samplegd.engine.runner import Runner
from samplegd.options import Options, SamplingOptions
from samplegd.result import Inline, Omissible, Record, Result, Unrecorded
from samplegd.sampling.pca import PcaSummary
from samplegd.survey.study import Cost, DataSummary
from samplegd.workflows import views
from samplegd.workflows.results import predictor_of
from samplegd.workflows.rowwise import RowOutput, write_rows
from samplegd.workflows.studying import study


@dataclass(frozen=True)
class Projection(Result):
    """The result of `pca`. The arrays are over the encoded `columns`."""

    predictor: Unrecorded[LinearPredictor]  # from a row to its scores on the kept components
    data: Inline[DataSummary]
    summary: Inline[PcaSummary]
    columns: list[str]
    scale: str
    means: np.ndarray
    scales: np.ndarray
    explained_variance: np.ndarray
    components: np.ndarray  # the kept ones
    views: Record
    cost: Inline[Cost]
    parts: Omissible[list[str]] = None


def pca(data: Any, options: Options, runner: Runner, parts: PartWriter | None = None) -> Projection:
    """Return the PCA of `data`. With `parts`, its rows' scores are written there, as pc1, pc2 and so on."""
    began, studied = time.perf_counter(), study(data, options, runner, pca=True)
    layout, found, cost = studied.layout, studied.components(options.part(SamplingOptions), levels=True), studied.cost
    coefficients = np.zeros((found.kept, layout.moments.width))
    coefficients[:, found.features] = found.axes[: found.kept] / found.scales
    coefficients[:, 0] = -coefficients @ layout.means
    predictor, written = predictor_of(studied, coefficients), None
    if parts is not None:
        writes = pa.record_batch(_scores(np.empty((found.kept, 0)))).schema
        output = RowOutput(predictor, studied.encoding.schema, writes, _scores, studied.encoding.rows)
        written = write_rows(studied.source, runner, parts, output, "scores").parts
        cost = cost.plus(1, studied.source.files)
    return Projection(
        predictor=predictor,
        data=studied.summary,
        summary=found.summary,
        columns=[layout.names[j] for j in found.features],
        scale=options.scale,
        means=layout.means[found.features],
        scales=found.scales,
        explained_variance=found.variances,
        components=found.axes[: found.kept],
        views=views.overview(studied),
        cost=replace(cost, seconds=time.perf_counter() - began),
        parts=written,
    )


def _scores(eta: np.ndarray) -> dict[str, pa.Array]:
    return {f"pc{k + 1}": pa.array(scores) for k, scores in enumerate(eta)}
