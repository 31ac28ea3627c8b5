"""The state's index: the features, the plan that all entries share, and what each entry covers."""

from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from samplegd import __version__
from samplegd.data.listing import Listing
from samplegd.data.schema import Column
from samplegd.data.source import Source
from samplegd.design import roles
from samplegd.design.basis import Basis
from samplegd.design.design import Design
from samplegd.design.encoding import Encoding
from samplegd.design.roles import Roles
from samplegd.design.terms import KINDS, parse_term
from samplegd.errors import InputError
from samplegd.glm.families import Family
from samplegd.options import ColumnOptions, Options
from samplegd.sampling.candidates import Net
from samplegd.scan.moments import Moments
from samplegd.state.codec import digest
from samplegd.state.grouping import Cover
from samplegd.survey.planning import Request
from samplegd.survey.sweep import Plan

CHOOSING = ("target", "features", "exclude", "categorical", "weight", "offset", "exposure", "holdout_by")
# Every other option shapes the summaries. The filters do so file by file, and are part of a row group's identity.
AFTER_THE_SURVEY = (
    "filter", "holdout_filter", "intercept", "alpha", "l1_ratio", "standardize", "folds", "robust", "method", "solver",
    "learning_rate", "epochs", "batch_size", "tol", "correct", "project", "variance", "scale", "sample_size", "state",
)  # fmt: skip
NEW_COLUMN = "newer than the feature list in --state"


@dataclass(frozen=True)
class Settled:
    """The features, once a whole survey has borne them out. They have a file of their own, to outlast any index."""

    choice: str
    order: tuple[str, ...]
    left_out: dict[str, str]


@dataclass(frozen=True)
class Index:
    choice: str  # the key of what chose the features
    shape: str  # the key of the release and the options that shape a summary
    types: dict[str, str]
    plan: Plan  # as `stripped` leaves it
    sample_size: int | None  # the option, as that plan was given it
    covers: tuple[Cover, ...]  # the most recently used come first
    rows: int  # in the selected files
    fingerprint: str  # of the selected row groups
    moments: Moments | None = None  # of those, once their survey is complete


def classes() -> list[type]:
    """Return the classes that an index may hold."""
    return [Index, Roles, Design, Plan, Encoding, Basis, Family, Net, Cover, Moments, *KINDS.values()]


def choice_of(listing: Listing, options: Options) -> str:
    first = listing.files[0]
    return digest(first.path.removesuffix(first.name), [getattr(options, name) for name in CHOOSING])


def shape_of(request: Request) -> str:
    options = request.options
    shaping = {name: value for name, value in options.record().items() if name not in AFTER_THE_SURVEY}
    uncarried = [name for name, column in request.source.columns.items() if column.conflict and request.carry]
    return digest(__version__, shaping, options.scale == "minmax", request.budget.folds, request.sample, uncarried)


def types_of(request: Request, plan: Plan) -> dict[str, str]:
    """Of the columns that the plan reads. Whole numbers give the same summary in any type, though not the same rows."""

    def kind(column: Column) -> str:
        exact = pa.types.is_integer(column.type) or column.type == pa.float64()
        return f"{'number' if exact and not request.carry else column.type} {column.categorical}"

    return {name: kind(request.source.columns[name]) for name in plan.encoding.schema.names}


def id_of(request: Request, plan: Plan) -> str:
    """Summaries under plans of one id can be merged."""
    encoding = plan.encoding
    return digest(shape_of(request), encoding.design, encoding.basis, encoding.family, encoding.base_class)


def stripped(plan: Plan) -> Plan:
    """Without what each run brings along, which includes the options and so the credentials."""
    gone: Any = None
    return replace(plan, encoding=replace(plan.encoding, schema=gone, rows=gone), budget=gone, options=gone, pilot=None)


def restored(index: Index, request: Request, settled: bool) -> Plan | None:
    """The stored plan, if it suits this run."""
    plan = index.plan
    own = request.roles if settled else plan.roles
    if index.shape != shape_of(request) or own.design != plan.encoding.design:
        return None
    if not set(own.design.names) <= set(request.roles.design.names):
        return None
    encoding = replace(plan.encoding, schema=request.schema(own), rows=request.rows)
    plan = replace(plan, roles=own, encoding=encoding, budget=request.budget, options=request.options)
    return plan if all(index.types.get(name, kind) == kind for name, kind in types_of(request, plan).items()) else None


def same_features(settled: Settled, source: Source, options: Options) -> Roles:
    """The stored features, as if the user had named them. Columns that have appeared since are left out."""
    for name in settled.order:
        if name not in source.columns and not parse_term(name):
            raise InputError(
                f"Column {name!r} is a feature in --state, but {source.location} no longer has it. "
                "Choose the features anew with --features or --exclude."
            )
    kept = roles.choose(source, replace(options.part(ColumnOptions), features=settled.order), options.holdout_by)
    known = {*kept.design.inputs, *options.exclude, *(getattr(options, name) for name in CHOOSING)}
    others = [] if options.features else [name for name in source.columns if name not in known]
    return replace(kept, left_out={name: settled.left_out.get(name, NEW_COLUMN) for name in others})
