"""The fitted model, and its file format: versioned JSON that holds all that prediction needs."""

import json
import os
import re
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from samplegd.data.frames import open_frame
from samplegd.data.outputs import read_file, redact, to_json
from samplegd.data.source import Chunk, Partition, Source
from samplegd.data.values import from_levels
from samplegd.design.encoding import offsets
from samplegd.design.levels import Levels
from samplegd.design.predictor import LinearPredictor
from samplegd.errors import InputError
from samplegd.glm.families import DISTRIBUTIONS, Family
from samplegd.options import Options

FILE, FORMAT, VERSION = "model.json", "samplegd-model", 1
LABEL_TYPES = {"text": pa.string(), "boolean": pa.bool_(), "integer": pa.int64(), "float": pa.float64()}


class Predictor(Protocol):
    """What can be applied to new rows: a model, or a PCA."""

    @property
    def predictor(self) -> LinearPredictor: ...

    def schema(self, source: Source, plain: list[str]) -> pa.Schema: ...

    def eta(self, chunk: Chunk, levels: Levels, unseen: Counter[str]) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Model:
    family: Family
    predictor: LinearPredictor
    target: str
    classes: tuple[str, ...]  # as text; the binomial's positive class is the last
    label_type: str  # one of `LABEL_TYPES`, or Arrow's name for the type
    offset: str | None
    exposure: str | None
    fit: Mapping[str, Any]  # the coefficient table and the statistics of the fit

    @property
    def labels(self) -> pa.Array:
        """The classes, in the target's own type."""
        return from_levels(self.classes, _arrow_type(self.label_type))

    def schema(self, source: Source, plain: list[str]) -> pa.Schema:
        return self.predictor.schema(source, [name for name in (self.offset, self.exposure) if name], plain)

    def eta(self, chunk: Chunk, levels: Levels, unseen: Counter[str]) -> np.ndarray:
        """The linear predictors, as (outputs, n)."""
        eta, offset = self.predictor.apply(chunk, levels, unseen), offsets(chunk, self.offset, self.exposure)
        return eta if offset is None else eta + offset

    def decision_function(self, data: Any) -> np.ndarray:
        """The linear predictor of each row of a frame or array in memory; one for each class of a multinomial."""
        source = open_frame(data, Options())
        schema, unseen = self.schema(source, []), Counter[str]()
        values = np.hstack([etas(self, schema, partition, unseen) for partition in source.partitions])
        warn_of_unseen(unseen)
        return by_row(values)

    def predict(self, data: Any) -> np.ndarray:
        """The mean of each row: the positive class's probability, or for the multinomial every class's."""
        return by_row(self.family.mean(np.atleast_2d(self.decision_function(data).T)))

    def to_json(self) -> str:
        return to_json(
            {
                "format": FORMAT,
                "version": VERSION,
                "family": self.family.name,
                "link": self.family.link,
                "shape": self.family.shape,
                "target": self.target,
                "classes": self.classes,
                "label_type": self.label_type,
                "offset": self.offset,
                "exposure": self.exposure,
                **self.predictor.to_json(),
                "fit": self.fit,
            }
        )

    @classmethod
    def from_json(cls, text: str | bytes, where: str) -> "Model":
        try:
            stored = json.loads(text)
            if stored["format"] != FORMAT:
                raise ValueError(f"its format is {stored['format']!r}")
            if stored["version"] > VERSION:
                raise ValueError(f"its version is {stored['version']}, and this samplegd reads {VERSION}; upgrade it")
            predictor = LinearPredictor.from_json(stored)
            if stored["link"] not in DISTRIBUTIONS[stored["family"]].links:
                raise ValueError("its link is unknown")
            _arrow_type(stored["label_type"])
            if not np.isfinite(predictor.theta).all():
                raise ValueError("a coefficient is not a number")
            rates = stored["family"] == "binomial" and not stored["classes"]
            family = Family(stored["family"], stored["link"], float(stored["shape"]), len(predictor.intercept), rates)
            rest = (stored[key] for key in ("label_type", "offset", "exposure", "fit"))
            return cls(family, predictor, stored["target"], tuple(stored["classes"]), *rest)
        except (KeyError, TypeError, ValueError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(f"{where} is not a model that samplegd can read: {problem}.") from None


def _arrow_type(name: str) -> pa.DataType:
    """The type that a model's `label_type` stands for. An unknown name is a ValueError."""
    if zoned := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", name):
        return pa.timestamp(*zoned.groups())
    if decimal := re.fullmatch(r"(decimal128|decimal256)\((\d+), (-?\d+)\)", name):
        return getattr(pa, decimal[1])(int(decimal[2]), int(decimal[3]))
    return LABEL_TYPES.get(name) or pa.type_for_alias(name)


def etas(predictor: Predictor, schema: pa.Schema, partition: Partition, unseen: Counter[str]) -> np.ndarray:
    """A partition's linear predictors, as (outputs, n). `unseen` counts each column's rows with a new level."""
    levels, nothing = predictor.predictor.levels(), np.empty((len(predictor.predictor.intercept), 0))
    return np.hstack([nothing, *(predictor.eta(chunk, levels, unseen) for chunk in partition.chunks(schema))])


def warn_of_unseen(unseen: Counter[str]) -> None:
    if unseen:
        counts = ", ".join(f"{name!r} in {rows:,} row{'s' * (rows > 1)}" for name, rows in unseen.items())
        warnings.warn(f"Unseen levels: {counts}. They get the column's average effect.", stacklevel=3)


def by_row(values: np.ndarray) -> np.ndarray:
    return values[0] if len(values) == 1 else values.T


def load_model(folder: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Model:
    location = os.fspath(folder).removesuffix("/" + FILE)
    return Model.from_json(read_file(location, FILE, storage_options), f"{redact(location)}/{FILE}")
