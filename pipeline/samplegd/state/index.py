"""The state's feature list, and its index: the plan that all entries share, and what each entry covers."""

from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from samplegd import __version__
from samplegd.data.listing import Listing
from samplegd.data.schema import Column
from samplegd.data.source import Source
from samplegd.design.basis import Basis
from samplegd.design.design import Design
from samplegd.design.encoding import Encoding
from samplegd.design.roles import Roles, choose
from samplegd.design.terms import parse_term
from samplegd.errors import InputError
from samplegd.sampling.candidates import Guide, InclusionRule
from samplegd.sampling.scores import Masses
from samplegd.scan.expansion import Anchor, expanding
from samplegd.state.documents import Document, digest
from samplegd.state.grouping import Coverage
from samplegd.survey.peek import Request
from samplegd.survey.plan import Needs, Plan
from samplegd.survey.target import family_of

CHOOSING = ("target", "features", "exclude", "categorical", "weight", "offset", "exposure")
BASIS_ARRAYS = ("shift", "resolution", "replaced", "rows", "anchor")
NEW_COLUMN = "newer than the feature list in --state"


def choice_key(listing: Listing, needs: Needs) -> str:
    """Return the key of what chooses the features: the data's location, and the options that name columns."""
    first, named = listing.files[0], [getattr(needs.columns, name) for name in CHOOSING]
    newer = needs.columns.formula, needs.columns.cluster_by
    return digest(first.path.removesuffix(first.name), [*named, needs.split.holdout_by, *filter(None, newer)])


def feature_list(choice: str, roles: Roles) -> Document:
    """Return the features that a whole survey has borne out. They have a file of their own, to outlast any index."""
    return Document({"choice": choice, "features": roles.design.names, "left_out": dict(roles.left_out)})


def same_features(stored: Document, source: Source, needs: Needs) -> Roles:
    """Return the stored features, as if the user had named them. Columns that have appeared since are left out."""
    columns, features = needs.columns, tuple(stored.facts["features"])
    if columns.formula:
        return choose(source, columns, needs.split.holdout_by).as_before(features, stored.facts["left_out"], NEW_COLUMN)
    for name in features:
        if name not in source.columns and not parse_term(name):
            raise InputError(
                f"Column {name!r} is a feature in --state, but {source.location} no longer has it. "
                "Choose the features anew with --features or --exclude."
            )
    kept = choose(source, replace(columns, features=features), needs.split.holdout_by)
    known = {*kept.design.inputs, *columns.exclude, needs.split.holdout_by, *(getattr(columns, n) for n in CHOOSING)}
    known.update(columns.cluster_by)
    others = [] if columns.features else [name for name in source.columns if name not in known]
    return replace(kept, left_out={name: stored.facts["left_out"].get(name, NEW_COLUMN) for name in others})


def options_key(request: Request) -> str:
    """Return the key of the release and the options that shape a summary. Filters are in a row group's identity."""
    needs = request.needs
    unreadable = [name for name, column in request.source.columns.items() if column.conflict and needs.all_columns]
    shaping = astuple(needs.columns), astuple(needs.split), astuple(needs.family), needs.sampling.scale == "minmax"
    return digest(__version__, shaping, needs.folds, needs.candidates, unreadable)


def plan_key(request: Request, plan: Plan) -> str:
    """Return a key that is equal for plans whose summaries can be merged."""
    encoding, basis = plan.encoding, plan.encoding.basis
    arrays, family = [getattr(basis, name) for name in BASIS_ARRAYS], encoding.family and astuple(encoding.family)
    return digest(options_key(request), encoding.design.to_json(), basis.keys, arrays, family, encoding.base_class)


def _types(request: Request, schema: pa.Schema) -> dict[str, str]:
    """Return each column's type. Whole numbers give the same sums in any type, though not the same rows."""

    def kind(column: Column) -> str:
        exact = pa.types.is_integer(column.type) or column.type == pa.float64()
        return f"{'number' if exact and not request.needs.all_columns else column.type} {column.categorical}"

    return {name: kind(request.source.columns[name]) for name in schema.names}


@dataclass(frozen=True)
class Index:
    """A stored plan, and what it was made for."""

    stored: Document

    @classmethod
    def of(
        cls, request: Request, plan: Plan, coverages: list[Coverage], earlier: Index | None, **facts: object
    ) -> Index:
        """`facts` are the `choice` of features, the selected `file_rows`, and their `fingerprint` once all are in."""
        encoding, guide, anchor = plan.encoding, plan.guide, plan.anchor
        assert guide is not None
        facts |= {
            "options": options_key(request),
            "types": {**(earlier["types"] if earlier else {}), **_types(request, encoding.schema)},  # idle entries' too
            "terms": encoding.design.to_json(),
            "optional": sorted(plan.roles.optional),
            "left_out": dict(plan.roles.left_out),
            "basis_keys": encoding.basis.keys,
            "keys": encoding.keys,
            "classes": encoding.classes,
            "base_class": encoding.base_class,
            "numeric_target": encoding.family is not None,
            "numbers_as_labels": plan.numbers_as_labels,
            "rows": plan.rows,
            "rule": plan.rule and astuple(plan.rule),
            "anchor": anchor and [anchor.rows, anchor.curvature, anchor.difficulty, anchor.derivatives.request.float32],
            "sample_size": plan.needs.sampling.sample_size,
            "entries": [[len(each.groups), len(each.files)] for each in coverages],
        }
        arrays = {name: getattr(encoding.basis, name) for name in BASIS_ARRAYS}
        arrays |= {f"mass_{name}": np.asarray(mass) for name, mass in asdict(guide.masses).items()}
        optional = {"directions": guide.directions, "theta": anchor and anchor.derivatives.theta}
        optional["null"] = anchor and anchor.null
        arrays |= {name: array for name, array in optional.items() if array is not None}
        arrays["ids"] = np.concatenate([ids for each in coverages for ids in (each.groups, each.files)])
        return cls(Document(facts, arrays))

    def __getitem__(self, fact: str) -> Any:
        return self.stored.facts[fact]

    @property
    def coverages(self) -> list[Coverage]:
        """What each entry covers. The most recently used come first."""
        ids = np.split(self.stored.arrays["ids"], np.cumsum(self["entries"]))[:-1]
        return list(map(Coverage, ids[0::2], ids[1::2], strict=True))

    def plan(self, request: Request, settled: bool) -> Plan | None:
        """Return the stored plan, if it suits this run. `settled` says that the request has the stored feature list."""
        needs, arrays, design = request.needs, self.stored.arrays, Design.from_json(self["terms"])
        roles = request.roles if settled else Roles(design, frozenset(self["optional"]), self["left_out"])
        if self["options"] != options_key(request) or roles.design != design:
            return None
        if not set(design.names) <= set(request.roles.design.names):
            return None
        schema = request.schema(roles)
        if any(self["types"].get(name, kind) != kind for name, kind in _types(request, schema).items()):
            return None
        basis = Basis(keys=tuple(map(tuple, self["basis_keys"])), **{name: arrays[name] for name in BASIS_ARRAYS})
        family = family_of(needs.columns, needs.family, None) if self["numeric_target"] else None
        keys, classes = tuple(map(tuple, self["keys"])), tuple(self["classes"])
        encoding = Encoding(schema, request.rows, design, basis, keys, family, classes, self["base_class"], needs.folds)
        masses = Masses(arrays["mass_columns"], float(arrays["mass_target"]), arrays["mass_outcomes"])
        rule, guide, anchor = (
            self["rule"] and InclusionRule(*self["rule"]),
            Guide(masses, arrays.get("directions")),
            None,
        )
        if self["anchor"] and needs.anchors:
            *facts, float32 = self["anchor"]
            family = family or family_of(needs.columns, needs.family, classes)
            anchor = Anchor(expanding(family, arrays["theta"], arrays.get("null"), float32), *facts)
        as_labels = self["numbers_as_labels"]
        return Plan(needs, roles, encoding, request.budget, as_labels, self["rows"], guide, rule, anchor)
