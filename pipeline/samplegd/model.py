"""The fitted model, and its file format: versioned JSON that holds all that prediction needs."""

import base64
import json
import os
import re
import warnings
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd.common.redaction import redact
from samplegd.data.frames import open_frame
from samplegd.data.outputs import read_file, to_json
from samplegd.data.values import from_levels, spelling_of
from samplegd.design.coder import Novelties, Novelty, rows_with
from samplegd.design.design import Design, restored
from samplegd.design.effects import Effects
from samplegd.design.levels import levels_of
from samplegd.design.predictor import Evaluator, LinearPredictor
from samplegd.design.terms import Category, Date, Number
from samplegd.errors import InputError, nearest
from samplegd.formula.settling import factors_in
from samplegd.formula.syntax import Expression, columns_in
from samplegd.glm.covariance import Covariance, StandardErrors
from samplegd.glm.families import DISTRIBUTIONS, Family
from samplegd.glm.inference import reach
from samplegd.options import SourceOptions

FILE, FORMAT, VERSION = "model.json", "samplegd-model", 3
MOST_COVARIANCE = 2000  # coefficients, whose covariance takes 21 MB of the file
LABEL_TYPES = {"text": pa.string(), "boolean": pa.bool_(), "integer": pa.int64(), "float": pa.float64()}
WARNINGS: Mapping[Novelty, str] = {
    "unseen": "Unseen levels: {}. They get the column's average effect.",
    "empty": "Combinations of levels that training never saw: {}. They get no effect of their own.",
    "beyond": "Beyond the training range: {}. A spline keeps its end value there.",
}


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted GLM. It holds no input rows, but the effects of its factors are facts about their levels."""

    family: Family
    predictor: LinearPredictor
    target: str
    classes: tuple[str, ...]  # as text; the binomial's positive class is the last
    label_type: str  # one of `LABEL_TYPES`, or Arrow's name for the type
    fit: Mapping[str, Any]  # the coefficient table and the statistics of the fit
    response: Expression | None = None  # what the target is computed from, if it is no column of the data
    covariance: Covariance | None = None  # of each output's intercept and listed coefficients
    listed: tuple[int, ...] = ()  # with `covariance`: those coefficients' places, where the intercept's is 0

    @property
    def labels(self) -> pa.Array:
        """The classes, in the target's own type."""
        return from_levels(self.classes, _arrow_type(self.label_type))

    def decision_function(self, data: Any) -> np.ndarray:
        """The linear predictor of each row of a frame or array in memory; one for each class of a multinomial."""
        source, evaluator = open_frame(data, SourceOptions()), Evaluator(self.predictor)
        eta = evaluator.eta_of(source.partitions, self.predictor.schema(source))
        warn_of(evaluator.novelties)
        return by_row(eta)

    def predict(self, data: Any) -> np.ndarray:
        """The mean of each row: the positive class's probability, or for the multinomial every class's."""
        return by_row(self.family.mean(np.atleast_2d(self.decision_function(data).T)))

    def effects(self, column: str) -> Effects:
        """Return the effects of the absorbed or shrunk factor of this name."""
        known = {each.name: each for each in self.predictor.effects}
        if column not in known:
            raise InputError(f"The model neither absorbs nor shrinks {column!r}. {nearest(str(column), known)}".strip())
        return known[column]

    @property
    def grouping_options(self) -> dict[str, list[str]]:
        """The options `absorb`, `shrink` and `cluster_by` that it was fitted with, beside any formula."""
        written = {each.name for each in factors_in(self.fit.get("formula"))}
        kinds = {name: own["kind"] for name, own in self.fit.get("factors", {}).items() if name not in written}
        named = {
            o: [n for n in kinds if kinds[n] == kind] for o, kind in (("absorb", "absorbed"), ("shrink", "shrunk"))
        }
        return named | {"cluster_by": list(self.fit.get("clusters", ()))}

    def require_covariance(self) -> Covariance:
        """Return the covariance, or raise an `InputError` that says why there is none."""
        if self.covariance:
            return self.covariance
        if not self.fit.get("tests"):
            why = "a fit that is penalised, projected, uncorrected, on the edge or not converged has no standard errors"
        elif len(self.predictor.intercept) * (self.predictor.coefficients.shape[1] + 1) > MOST_COVARIANCE:
            why = f"it is kept for at most {MOST_COVARIANCE:,} coefficients"
        else:
            why = "an earlier release wrote it, so train it again"
        raise InputError(f"The model has no covariance, and so no intervals: {why}.")

    def intervals(self, predictor: LinearPredictor) -> tuple[LinearPredictor, Callable[[np.ndarray], np.ndarray]]:
        """Return `predictor` with its standard errors, and the function from its values to (mean, lower, upper)."""
        if self.family.outputs > 1:
            raise InputError("A multinomial model predicts a probability for each class, and has no interval.")
        if predictor.effects:
            raise InputError("A model with absorbed or shrunk effects has no interval: their variances are not kept.")
        covariance, places = self.require_covariance(), np.eye(len(predictor.means) + 1)[list(self.listed)]
        over_blocks = Covariance(*(predictor.for_blocks(each @ places) for each in vars(covariance).values()))
        errors = StandardErrors.of(over_blocks, len(predictor.design.dense) + 1)
        df = None if self.fit["robust"] or self.family.fixed_dispersion else self.fit["df_residual"]
        df = self.fit.get("df_tests", df)
        return replace(predictor, errors=errors), partial(_interval, self.family, reach(df))

    @cached_property
    def effect_files(self) -> dict[str, bytes]:
        """The Parquet file of each factor's effects, by name, which must lie beside the model file."""
        return {_effects_file(k): each.to_parquet() for k, each in enumerate(self.predictor.effects)}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "effect_files"}

    def files(self) -> dict[str, str | bytes]:
        """Return all the files that make up the model, by name."""
        return {**self.effect_files, FILE: self.to_json()}

    def to_json(self) -> str:
        """Return the model file's text, whose keys docs/outputs.md lists. Its version is the least that will do."""
        formula = self.predictor.design.products or self.response
        header = {"format": FORMAT, "version": 3 if self.predictor.effects else 2 if formula else 1}
        family = {"family": self.family.name, "link": self.family.link, "shape": self.family.shape}
        target: dict[str, Any] = {"target": self.target, "classes": self.classes, "label_type": self.label_type}
        target |= {"response": self.response} if self.response else {}
        covariance = {"covariance": _covariance_to_json(self.covariance, self.listed)} if self.covariance else {}
        predictor = _predictor_to_json(self.predictor)
        for each, (file, content) in zip(self.predictor.effects, self.effect_files.items(), strict=True):
            entry = {"name": each.name, "columns": each.columns, "file": file, "crc32": zlib.crc32(content)}
            predictor.setdefault("effects", []).append(entry)
        return to_json({**header, **family, **target, **predictor, "fit": self.fit, **covariance})

    @classmethod
    def from_json(cls, text: str | bytes, where: str, beside: Callable[[str], bytes] | None = None) -> Model:
        """Read a model file of this or an earlier release. `where` names it in the error, if it is not one.

        `beside` reads another file of its folder.
        """
        try:
            stored = json.loads(text)
            if stored["format"] != FORMAT:
                raise ValueError(f"its format is {stored['format']!r}")
            if stored["version"] > VERSION:
                raise ValueError(f"its version is {stored['version']}, and this samplegd reads {VERSION}; upgrade it")
            effects = tuple(_effects_from_json(k, entry, beside) for k, entry in enumerate(stored.get("effects", ())))
            predictor = replace(_predictor_from_json(stored), effects=effects)
            if stored["link"] not in DISTRIBUTIONS[stored["family"]].links:
                raise ValueError("its link is unknown")
            _arrow_type(stored["label_type"])
            if not np.isfinite(predictor.theta).all():
                raise ValueError("a coefficient is not a number")
            rates = stored["family"] == "binomial" and not stored["classes"]
            family = Family(stored["family"], stored["link"], float(stored["shape"]), len(predictor.intercept), rates)
            classes = tuple(stored["classes"])
            response = restored(stored.get("response"))
            columns_in(response or ("number", 0))  # it checks the tree
            model = cls(family, predictor, stored["target"], classes, stored["label_type"], stored["fit"], response)
            return _with_covariance(model, stored["covariance"]) if "covariance" in stored else model
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(f"{where} is not a model that samplegd can read: {problem}.") from None


def _interval(family: Family, errors: float, values: np.ndarray) -> np.ndarray:
    """Return the mean and its interval's ends, from rows of the linear predictor and its standard error."""
    eta = values[0] + np.array([[0], [-errors], [errors]]) * np.nan_to_num(values[1])
    with np.errstate(all="ignore"):
        mean, low, high = family.mean(eta)
    if family.link == "inverse":  # it falls, and passes through infinity at 0
        crossed = (eta[1] < 0) != (eta[2] < 0)
        low, high = np.where(crossed & (mean < 0), -np.inf, high), np.where(crossed & (mean > 0), np.inf, low)
    return np.array([mean, *np.where(np.isnan(values[1]), np.nan, [low, high])])


def _effects_file(place: int) -> str:
    return f"effects-{place + 1}.parquet"


def _effects_from_json(place: int, entry: Mapping[str, Any], beside: Callable[[str], bytes] | None) -> Effects:
    file = _effects_file(place)
    if beside is None or zlib.crc32(content := beside(file)) != entry["crc32"]:
        raise ValueError(f"{file} is not the file that was written with it")
    return Effects.from_parquet(entry["name"], entry["columns"], content)


def _covariance_to_json(covariance: Covariance, listed: tuple[int, ...]) -> dict[str, Any]:
    """The arrays are little-endian doubles in Base64. As text they would take longer to write than most fits."""
    arrays = {"root": covariance.root[np.triu_indices(len(covariance.root))], "undetermined": covariance.undetermined}
    return {"listed": listed} | {n: base64.b64encode(a.astype("<f8").tobytes()).decode() for n, a in arrays.items()}


def _with_covariance(model: Model, stored: Mapping[str, Any]) -> Model:
    listed = tuple(stored["listed"])
    if not all(0 <= place <= len(model.predictor.means) for place in listed):
        raise ValueError("its covariance is of other coefficients")
    upper, undetermined = (np.frombuffer(base64.b64decode(stored[name]), "<f8") for name in ("root", "undetermined"))
    root = np.zeros([len(listed) * model.family.outputs] * 2)
    root[np.triu_indices(len(root))] = upper
    return replace(model, covariance=Covariance(root, undetermined.reshape(-1, len(root))), listed=listed)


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
        **({"input_means": predictor.input_means} if design.products else {}),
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
    if len(design.dense) != len(numbers) or any(factor.unlearnt for factor in design.factors.values()):
        raise ValueError("its terms are not those of its coefficients")
    design.inputs  # noqa: B018 - it checks the expressions
    rest = stored["offset"], stored["exposure"], stored.get("input_means", {})
    return LinearPredictor(design, keys, means, intercept, slopes, stored["missing"], frozenset(typed), *rest)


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


def warn_of(novelties: Novelties) -> None:
    """Warn the caller's caller of the rows that are unlike any in training."""
    for novelty, warning in WARNINGS.items():
        if found := rows_with(novelty, novelties):
            counts = ", ".join(f"{name!r} in {rows:,} row{'s' * (rows > 1)}" for name, rows in found.items())
            warnings.warn(warning.format(counts), stacklevel=3)


def by_row(values: np.ndarray) -> np.ndarray:
    """Turn (outputs, n) into (n, outputs), or into (n,) if there is one output."""
    return values[0] if len(values) == 1 else values.T


def load_model(folder: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Model:
    """Read the model in a result folder, at a local path or an fsspec URL."""
    location = os.fspath(folder).removesuffix("/" + FILE)
    read = partial(read_file, location, storage_options=storage_options)
    return Model.from_json(read(FILE), f"{redact(location)}/{FILE}", read)
