"""The fitted model, and its file format: versioned JSON that holds all that prediction needs."""

import json
import os
import re
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.common.redaction import redact
from samplegd.data.frames import open_frame
from samplegd.data.outputs import read_file, to_json
from samplegd.data.values import from_levels, spelling_of
from samplegd.design.design import Design
from samplegd.design.levels import levels_of
from samplegd.design.predictor import Evaluator, LinearPredictor
from samplegd.design.terms import Category, Date, Number
from samplegd.errors import InputError
from samplegd.glm.families import DISTRIBUTIONS, Family
from samplegd.options import SourceOptions

FILE, FORMAT, VERSION = "model.json", "samplegd-model", 1
LABEL_TYPES = {"text": pa.string(), "boolean": pa.bool_(), "integer": pa.int64(), "float": pa.float64()}


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted GLM. It holds no input rows."""

    family: Family
    predictor: LinearPredictor
    target: str
    classes: tuple[str, ...]  # as text; the binomial's positive class is the last
    label_type: str  # one of `LABEL_TYPES`, or Arrow's name for the type
    fit: Mapping[str, Any]  # the coefficient table and the statistics of the fit

    @property
    def labels(self) -> pa.Array:
        """The classes, in the target's own type."""
        return from_levels(self.classes, _arrow_type(self.label_type))

    def decision_function(self, data: Any) -> np.ndarray:
        """The linear predictor of each row of a frame or array in memory; one for each class of a multinomial."""
        source, evaluator = open_frame(data, SourceOptions()), Evaluator(self.predictor)
        eta = evaluator.eta_of(source.partitions, self.predictor.schema(source))
        warn_of_unseen(evaluator.unseen)
        return by_row(eta)

    def predict(self, data: Any) -> np.ndarray:
        """The mean of each row: the positive class's probability, or for the multinomial every class's."""
        return by_row(self.family.mean(np.atleast_2d(self.decision_function(data).T)))

    def to_json(self) -> str:
        """Return the text of the model file, whose keys docs/models.md lists."""
        header = {"format": FORMAT, "version": VERSION}
        family = {"family": self.family.name, "link": self.family.link, "shape": self.family.shape}
        target = {"target": self.target, "classes": self.classes, "label_type": self.label_type}
        return to_json({**header, **family, **target, **_predictor_to_json(self.predictor), "fit": self.fit})

    @classmethod
    def from_json(cls, text: str | bytes, where: str) -> "Model":
        """Read a model file of this or an earlier release. `where` names it in the error, if it is not one."""
        try:
            stored = json.loads(text)
            if stored["format"] != FORMAT:
                raise ValueError(f"its format is {stored['format']!r}")
            if stored["version"] > VERSION:
                raise ValueError(f"its version is {stored['version']}, and this samplegd reads {VERSION}; upgrade it")
            predictor = _predictor_from_json(stored)
            if stored["link"] not in DISTRIBUTIONS[stored["family"]].links:
                raise ValueError("its link is unknown")
            _arrow_type(stored["label_type"])
            if not np.isfinite(predictor.theta).all():
                raise ValueError("a coefficient is not a number")
            rates = stored["family"] == "binomial" and not stored["classes"]
            family = Family(stored["family"], stored["link"], float(stored["shape"]), len(predictor.intercept), rates)
            classes = tuple(stored["classes"])
            return cls(family, predictor, stored["target"], classes, stored["label_type"], stored["fit"])
        except (KeyError, TypeError, ValueError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(f"{where} is not a model that samplegd can read: {problem}.") from None


def _predictor_to_json(predictor: LinearPredictor) -> dict[str, Any]:
    """Return the predictor's keys of the file. `terms` is there only if `numbers` and `categories` cannot say all."""
    design, p = predictor.design, len(predictor.design.dense)
    pairs = zip(predictor.means.tolist(), predictor.coefficients.T.tolist(), strict=True)
    fits = [{"mean": mean, "coefficient": coefficient} for mean, coefficient in pairs]
    dates = {term.name for term in design.terms if isinstance(term, Date)}
    return {
        "offset": predictor.offset,
        "exposure": predictor.exposure,
        "missing": predictor.missing,
        **({"terms": design.to_json()} if design.derived else {}),
        "intercept": predictor.intercept.tolist(),
        "numbers": [{"column": c, "date": c in dates, **fit} for c, fit in zip(design.dense, fits[:p], strict=True)],
        "categories": list(design.coded),
        "typed_categories": sorted(predictor.typed),
        "levels": [{"column": c, "level": v, **fit} for (c, v), fit in zip(predictor.keys, fits[p:], strict=True)],
    }


def _predictor_from_json(stored: Mapping[str, Any]) -> LinearPredictor:
    numbers, levels, categories = stored["numbers"], stored["levels"], stored["categories"]
    if "terms" in stored:
        design = Design.from_json(stored["terms"])
    else:
        design = Design((*((Date if n["date"] else Number)(n["column"]) for n in numbers), *map(Category, categories)))
    keys = tuple((entry["column"], entry["level"]) for entry in levels)
    typed = stored.get("typed_categories")
    if typed is None:  # earlier releases did not record it, and took whatever spells a number for one
        typed = [name for name in categories if spelling_of(levels_of(name, keys)) != "text"]
    intercept = np.array(stored["intercept"], float)
    means, slopes = (np.array([entry[key] for entry in numbers + levels], float) for key in ("mean", "coefficient"))
    slopes = slopes.reshape(len(means), len(intercept)).T
    offsets = stored["offset"], stored["exposure"]
    return LinearPredictor(design, keys, means, intercept, slopes, stored["missing"], frozenset(typed), *offsets)


def label_type_of(type_: pa.DataType, classes: tuple[str, ...]) -> str:
    """Return the name under which the file records a target's type."""
    if pa.types.is_boolean(type_):
        return "boolean"
    if pa.types.is_integer(type_) and all(abs(int(label)) < 2**63 for label in classes):
        return "integer"
    if classes and (pa.types.is_integer(type_) or pa.types.is_decimal(type_) or pa.types.is_temporal(type_)):
        return str(type_)
    return "float" if pa.types.is_floating(type_) else "text"


def _arrow_type(name: str) -> pa.DataType:
    """The type that a model's `label_type` stands for. An unknown name is a ValueError."""
    if zoned := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", name):
        return pa.timestamp(*zoned.groups())
    if decimal := re.fullmatch(r"(decimal128|decimal256)\((\d+), (-?\d+)\)", name):
        return getattr(pa, decimal[1])(int(decimal[2]), int(decimal[3]))
    return LABEL_TYPES.get(name) or pa.type_for_alias(name)


def warn_of_unseen(unseen: Counter[str]) -> None:
    """Warn the caller's caller of the rows, counted by column, whose level training never saw."""
    if unseen:
        counts = ", ".join(f"{name!r} in {rows:,} row{'s' * (rows > 1)}" for name, rows in unseen.items())
        warnings.warn(f"Unseen levels: {counts}. They get the column's average effect.", stacklevel=3)


def by_row(values: np.ndarray) -> np.ndarray:
    """Turn (outputs, n) into (n, outputs), or into (n,) if there is one output."""
    return values[0] if len(values) == 1 else values.T


def load_model(folder: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Model:
    """Read the model in a result folder, at a local path or an fsspec URL."""
    location = os.fspath(folder).removesuffix("/" + FILE)
    return Model.from_json(read_file(location, FILE, storage_options), f"{redact(location)}/{FILE}")
