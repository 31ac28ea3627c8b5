"""A model, rebuilt from public parts of scikit-learn, NumPy, SciPy and pandas, for serving without this package.

Each part is fitted on a row or two made from the model, and then given the model's numbers.
"""

from decimal import Decimal
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, TweedieRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.utils import check_array

from samplegd.data.values import BRACKETS, Interval, Moment, value_of
from samplegd.design.predictor import Evaluator, LinearPredictor
from samplegd.design.terms import Date, Term
from samplegd.errors import InputError
from samplegd.estimators.export_terms import Chain, chain_of
from samplegd.estimators.inputs import InputColumns
from samplegd.glm.families import CURVES, Family
from samplegd.glm.losses import POWER
from samplegd.model import Model

MISSING = "\x00missing"  # stands for a missing level; no real one is spelled so
MOST_PADDED = 12  # digits of a whole number that comes as text with leading zeros
EPOCH, DAY = np.datetime64(0, "us"), np.timedelta64(1, "D")
# The library's own cloglog is a function of this package, which the export must not refer to.
LINKS = {**CURVES, "cloglog": (stats.gumbel_l.ppf, stats.gumbel_l.cdf)}


class Part(NamedTuple):
    """Some input columns, how they are encoded, and the coefficients of what that gives."""

    columns: list[str]
    steps: list[Any]
    examples: list[list[Any]]  # two rows, from which the steps learn all they need
    coefficients: np.ndarray  # (outputs, encoded columns)


def to_sklearn(model: Model, inputs: InputColumns, classes: np.ndarray | None, order: np.ndarray | None) -> Any:
    """Return an estimator, or a pipeline that encodes the raw columns first, that predicts as `model` does.

    `classes` are a classifier's sorted labels, and `order` their places among the model's.
    """
    predictor = model.predictor
    design = predictor.design
    chains = {term: chain_of(term) for term in design.terms if term.name in design.derived}
    for role in ("offset", "exposure"):
        if getattr(predictor, role) not in (None, *inputs.needed):
            raise InputError(
                f"scikit-learn's predict takes no {role}. To export the model, fit it with the {role} as a column of "
                f"the data, named by the option `{role}`."
            )
    plain = not (chains or predictor.keys or _dates(predictor) or predictor.offset or predictor.exposure)
    if plain and predictor.design.dense == inputs.columns:
        steps = _final(model.family, predictor.coefficients, predictor.intercept, classes, order)
        if len(steps) == 1:
            if inputs.named:
                getattr(steps[0], "regressor_", steps[0]).feature_names_in_ = np.array(inputs.columns, object)
            return steps[0]
    # A level that the encoder does not know is all zeros, so the intercept takes over what such a level adds.
    unseen = predictor.theta[:, 1 + predictor.coefficients.shape[1] :]
    parts = [*_numbers(predictor), *_offsets(predictor)]
    by_column = {name: unseen[:, [c]] for c, name in enumerate(design.coded)}
    parts += [_category(predictor, name, effect) for name, effect in by_column.items() if name not in design.derived]
    parts += [_computed(predictor, term, *chain, by_column.get(term.name)) for term, chain in chains.items()]
    coefficients = np.hstack([part.coefficients for part in parts])
    steps = _final(model.family, coefficients, predictor.intercept + unseen.sum(axis=1), classes, order)
    links = [(f"link{i}", step) for i, step in enumerate(steps[:-1])]
    return Pipeline([("encode", _encoder(parts, inputs)), *links, ("model", steps[-1])])


def _dates(predictor: LinearPredictor) -> set[str]:
    return {term.name for term in predictor.design.terms if isinstance(term, Date)}


def _call(function: Any, **keywords: Any) -> FunctionTransformer:
    return FunctionTransformer(function, kw_args=keywords or None)


def _encoder(parts: list[Part], inputs: InputColumns) -> ColumnTransformer:
    """Return the fitted transformer that puts the parts' encoded columns side by side."""
    examples = pd.DataFrame(np.zeros((2, len(inputs.columns))), columns=list(inputs.columns), dtype=object)
    for part in reversed(parts):  # a feature's example overrides an offset's, should a column be both
        examples[part.columns] = np.array(part.examples, object)
    places = {name: name if inputs.named else j for j, name in enumerate(inputs.columns)}
    transformers = [
        (f"part{i}", make_pipeline(*part.steps), [places[name] for name in part.columns])
        for i, part in enumerate(parts)
    ]
    with np.errstate(all="ignore"):  # an example need not suit a formula's functions
        return ColumnTransformer(transformers, sparse_threshold=0).fit(examples if inputs.named else examples.values)


def _numbers(predictor: LinearPredictor) -> list[Part]:
    """Return one part for the numbers and one for each date. Each fills in means and adds missing indicators."""
    numeric, count = predictor.design.dense, len(predictor.design.dense)
    flags = {name: count + k for k, (name, _) in enumerate(predictor.keys)}
    parts, dates = [], _dates(predictor)
    plain = [j for j in range(count) if predictor.design.term_of[numeric[j]] not in predictor.design.derived]
    groups = [[j] for j in plain if numeric[j] in dates]
    for places in filter(None, [[j for j in plain if numeric[j] not in dates], *groups]):
        names, means = [numeric[j] for j in places], predictor.means[places]
        if names[0] in dates:
            steps = [_call(methodcaller("squeeze", axis=1)), _call(np.asarray, dtype=EPOCH.dtype)]
            steps += [_call(methodcaller(*call)) for call in (("__sub__", EPOCH), ("__truediv__", DAY))]
            steps.append(_call(methodcaller("reshape", -1, 1)))
            row, gap = [pd.Timestamp(mean, unit="D").floor("us") for mean in means], None
        else:
            steps = [_call(check_array, dtype=np.float64, ensure_all_finite="allow-nan")]
            row, gap = list(means), np.nan
        steps += [SimpleImputer(add_indicator=True)] if predictor.missing == "fill" else []
        gaps = [gap if name in flags else value for name, value in zip(names, row, strict=True)]
        encoded = [*places, *(flags[name] for name in names if name in flags)]
        parts.append(Part(names, steps, [row, gaps], predictor.coefficients[:, encoded]))
    for name in (name for name in predictor.design.gaps if name in flags):
        steps = [_call(check_array, dtype=np.float64, ensure_all_finite="allow-nan"), _call(np.isnan)]
        parts.append(Part([name], steps, [[np.nan]] * 2, predictor.coefficients[:, [flags[name]]]))
    return parts


def _computed(predictor: LinearPredictor, term: Term, column: str, chain: Chain, unseen: np.ndarray | None) -> Part:
    """Return the part for a term that a `chain` computes from one column. Bands have the effect of an `unseen` one."""
    design, steps = predictor.design, [_call(check_array, dtype=np.float64, ensure_all_finite="allow-nan")]
    if predictor.missing != "fill":
        steps = [_call(check_array, dtype=np.float64)]
    elif column in predictor.input_means:
        steps.append(_call(np.nan_to_num, nan=predictor.input_means[column]))
    steps += map(_call, chain)
    if unseen is None:
        steps.append(_call(np.nan_to_num))
        coefficients = predictor.coefficients[:, [design.dense.index(name) for name in term.dense_names()]]
    else:
        bands: Any = design.factors[term.name]
        own = {level: len(design.dense) + k for k, (name, level) in enumerate(predictor.keys) if name == term.name}
        known = {number: own[level] for number, level in enumerate([*bands.labels, None]) if level in own}
        steps.append(OneHotEncoder(categories=[list(known)], handle_unknown="ignore", sparse_output=False))
        coefficients = predictor.coefficients[:, list(known.values())] - unseen
    return Part([column], steps, [[1.0]] * 2, coefficients)


def _offsets(predictor: LinearPredictor) -> list[Part]:
    """Return the offset and the log of the exposure, as features whose coefficient is 1."""
    return [
        Part([name], [_call(check_array, dtype=np.float64), *steps], [[1.0], [1.0]], np.ones((1, 1)))
        for name, steps in ((predictor.offset, []), (predictor.exposure, [_call(np.log)]))
        if name
    ]


def _category(predictor: LinearPredictor, name: str, unseen: np.ndarray) -> Part:
    """Return a category's one-hot encoding, with coefficients relative to the effect of an `unseen` level.

    Each value is looked up in a dict, so Python's equality makes 1, 1.0 and True one level, as `Levels` does.
    """
    own = {level: code for code, (column, level) in enumerate(predictor.keys) if column == name}
    texts, levels = [level for level in own if level is not None], Evaluator(predictor).levels
    moments = [value for value in map(value_of, texts) if isinstance(value, Moment)]
    timed = name in predictor.typed and 0 < len(moments) == len(texts)
    table = {
        value: code
        for text in texts
        for value in _python_values(text)
        if (code := levels.find(name, str(value), isinstance(value, str))) >= 0
    }
    table |= {value.bytes: code for value, code in table.items() if isinstance(value, UUID)}
    table |= {text.encode(): own[text] for text in texts} | ({MISSING: own[None]} if None in own else {})
    bands = all(text[:1] + text[-1:] in BRACKETS.values() for text in texts)
    reading: list[Any] = [str] if bands and name not in predictor.typed else []  # intervals of times
    if timed:  # equal times must first be of one class, and have a zone only if the levels do
        reading = [str, pd.Timestamp, *([] if moments[0].zoned else [methodcaller("tz_localize", None)])]
        table |= {pd.NaT: own[None]} if None in own else {}
    filled, codes = predictor.missing == "fill", list(own.values())
    fill = ("NaT" if timed else MISSING) if filled else np.nan
    steps = [
        _call(pd.DataFrame),
        _call(methodcaller("astype", object)),  # NumPy's own conversion turns nanoseconds into integers
        _call(np.asarray),
        SimpleImputer(missing_values=pd.NA, strategy="constant", fill_value=fill, keep_empty_features=True),
        *([] if filled else [_call(check_array, dtype=object)]),
        _call(np.ravel),
        *(_call(partial(map, function)) for function in [*reading, table.get]),
        _call(list),
        _call(np.array, dtype=float, ndmin=2),
        _call(np.transpose),
        OneHotEncoder(categories=[np.array(codes, float)], handle_unknown="ignore", sparse_output=False),
    ]
    first = len(predictor.design.dense)
    example = texts[0] if texts else "NaT"
    return Part([name], steps, [[example]] * 2, predictor.coefficients[:, [first + code for code in codes]] - unseen)


def _python_values(level: str) -> list[Any]:
    """The objects that may stand for a level in a frame. `Levels` has the last word on each."""
    value = value_of(level)
    if isinstance(value, Decimal):
        if value.is_finite() and value == int(value):
            padded = [str(int(value)).zfill(width) for width in range(MOST_PADDED)]
            return [level, level.lower(), level.title(), *padded, f"{int(value)}.0", int(value)]
        return [level, float(value), value, np.float32(value) if abs(value) < 1e38 else level]
    if isinstance(value, Moment):
        moment = pd.Timestamp(level)
        clock = moment.tz_localize(None)
        return [level, moment, clock, clock.date()]
    if isinstance(value, Interval):
        closed = next(side for side, brackets in BRACKETS.items() if brackets == value.brackets)
        band = pd.Interval(float(value.left), float(value.right), closed) if value.left <= value.right else level
        return [level, band, str(band)]
    return [level, value, str(value), level.upper()] if isinstance(value, UUID) else [level]


def _final(
    family: Family, slopes: np.ndarray, intercept: np.ndarray, classes: np.ndarray | None, order: np.ndarray | None
) -> list[Any]:
    """The steps from encoded columns to predictions."""
    if classes is None or order is None:
        return [_regressor(family, slopes[0].copy(), float(intercept[0]))]
    if family.outputs > 1:
        return [_logistic(slopes[order], intercept[order], classes)]
    sign = 1 if order[1] else -1
    if family.link == "logit":
        return [_logistic(sign * slopes, sign * intercept, classes)]
    # Logistic regression is the only linear classifier with probabilities, so it is handed their log-odds.
    tiny = np.finfo(float).eps
    return [
        _call(np.dot, b=slopes.T.copy()),
        StandardScaler(with_std=False).fit([-intercept]),
        _call(LINKS[family.link][1]),
        _call(np.clip, a_min=tiny, a_max=1 - tiny),
        _call(special.logit),
        _logistic(np.full((1, 1), float(sign)), np.zeros(1), classes),
    ]


def _logistic(slopes: np.ndarray, intercept: np.ndarray, classes: np.ndarray) -> LogisticRegression:
    fitted = LogisticRegression().fit(np.zeros((len(classes), slopes.shape[1])), np.arange(len(classes)))
    fitted.coef_, fitted.intercept_, fitted.classes_ = slopes, intercept, classes.copy()
    return fitted


def _regressor(family: Family, slopes: np.ndarray, intercept: float) -> Any:
    """Return the simplest of scikit-learn's regressors that has the family's link."""
    if family.link == "identity":
        fitted = LinearRegression()
    elif family.link == "log" and family.kind == POWER:
        fitted = TweedieRegressor(power=family.shape, link="log", alpha=0)
    else:
        link, mean = LINKS[family.link][:2]
        fitted = TransformedTargetRegressor(LinearRegression(), func=link, inverse_func=mean, check_inverse=False)
    fitted.fit(np.zeros((2, len(slopes))), [0.5, 0.5])
    inner = getattr(fitted, "regressor_", fitted)
    inner.coef_, inner.intercept_ = slopes, intercept
    return fitted
