"""Treatment contrasts: each grouping's reference level, and the features that have no coefficient because of it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from samplegd.data.schema import one_order
from samplegd.design.levels import MISSING, is_positive
from samplegd.errors import InputError, nearest
from samplegd.scan.layout import Layout
from samplegd.scan.level_sizes import LEVEL_SIZES

LARGEST = "largest"
Level = str | None


@dataclass(frozen=True)
class Contrasts:
    """The features that R's coding leaves out.

    In each of the `groups`, the features add up to the intercept, and one is the reference. The `cells` and the
    `slopes` are an interaction's indicators and valued columns at a reference level, which earlier terms span.
    """

    groups: list[list[int]]
    references: list[int]  # one for each group
    cells: list[int]
    slopes: list[int]
    levels: Mapping[str, Level]  # each grouping's reference level
    yielding: list[int]  # features at a reference level that do have a coefficient, unless others determine them

    @classmethod
    def of(cls, layout: Layout, asked: Sequence[str] | None, lacking: np.ndarray) -> Contrasts:
        """A reference is the level that was `asked` for, or the largest or else the first that is least `lacking`.

        With None for `asked`, the formula's own choices are ignored too: some rows may not have those levels.
        """
        design, dense, keys = layout.design, layout.moments.dense, layout.moments.keys
        levels = {} if asked is None else chosen_levels(layout, asked)
        chosen = set(design.groupings if asked and LARGEST in asked else levels)
        sizes = _sizes(layout) if asked and LARGEST in asked else defaultdict(Counter)
        for name, order in _orders(layout).items():
            own = {keys[j - dense][1]: lacking[j] for j in layout.by_column[name]} if name in design.coded else {}
            levels.setdefault(name, min(order, key=lambda level: (own.get(level, 0), -sizes[name][level])))
        groups = [layout.by_column[name] for name in design.coded if not design.contrasts.get(name)]
        wanted = [{j: design.parts(keys[j - dense]).items() <= levels.items() for j in own} for own in groups]
        references = [min(own, key=lambda j: (not own[j], lacking[j])) for own in wanted]
        spanned, valued = spanned_cells(layout, levels), set(layout.valued.tolist())
        cells, slopes = [j for j in spanned if j not in valued], sorted(valued & {*spanned})
        return cls(groups, references, cells, slopes, levels, _at_references(layout, levels, chosen))


def _at_references(layout: Layout, levels: Mapping[str, Level], chosen: set[str]) -> list[int]:
    """Return the features that have a grouping at its reference level, in the interactions of a `chosen` grouping.

    In `treated:C(period, base=-1)` every period has a coefficient. Beside the units' effects, that of the base must go.
    """
    design, dense, keys = layout.design, layout.moments.dense, layout.moments.keys
    terms = [column for column, term in design.crossed.items() if chosen & {each.name for each in term.groupings}]
    features = (j for column in terms for j in layout.by_column[column])
    return [j for j in features if design.parts(keys[j - dense]).items() & levels.items()]


def spanned_cells(layout: Layout, levels: Mapping[str, Level]) -> list[int]:
    """Return the interactions' features in which a grouping that has contrasts there is at one of these levels."""
    design, found = layout.design, []
    for column, term in design.crossed.items():
        references = {(name, levels[name]) for name in design.contrasts[term.name] if name in levels}
        for j in layout.by_column[column] if references else ():
            if not references.isdisjoint(design.parts(layout.moments.keys[j - layout.moments.dense]).items()):
                found.append(j)
    return found


def overcoded(layout: Layout) -> set[int]:
    """Return the features of the interactions in which treatment contrasts can leave too many columns.

    Those have empty cells, or else two groupings that keep all their levels, as the last term of `a + a:b:c` does.
    """
    design = layout.design
    levels, found = design.factor_levels(layout.moments.keys) if design.crossed else {}, set()
    for column, term in design.crossed.items():
        own, counts = layout.by_column[column], [len(levels.get(each.name, ())) for each in term.groupings]
        if len(counts) > 1 and (len(own) < prod(counts) or len(counts) - len(design.contrasts[term.name]) > 1):
            found.update(own)
    return found


def chosen_levels(layout: Layout, asked: Sequence[str]) -> dict[str, Level]:
    """Return the reference levels that the formula names, and those that are `asked` for as NAME=LEVEL."""
    design = layout.design
    wanted = [("--formula", name, each.base) for name, each in design.groupings.items() if each.base is not None]
    known = design.factor_levels(layout.moments.keys) if wanted or asked else {}
    wanted += [("--reference", *_name_and_level(text, known)) for text in asked if text != LARGEST]
    chosen: dict[str, Level] = {}
    for option, name, text in wanted:
        level = _level(option, name, text, known.get(name, []))
        if chosen.setdefault(name, level) != level:
            raise InputError(f"{option}: {name!r} is given two reference levels.")
    return chosen


def _name_and_level(text: str, names: Collection[str]) -> tuple[str, str]:
    """Split NAME=LEVEL, where either may hold an equals sign. A term such as `cut(x, [1, 5])` may lack its spaces."""
    splits = [(text[:i], text[i + 1 :]) for i in reversed(range(len(text))) if text[i] == "="]
    if not splits:
        raise InputError(f"--reference takes NAME=LEVEL, as in region=R24, or {LARGEST}, but not {text!r}.")
    unspaced = {name.replace(" ", ""): name for name in names if "(" in name}
    for name, level in splits:
        if found := name if name in names else unspaced.get(name.replace(" ", "")):
            return found, level
    name = splits[-1][0]
    terms = [each for each in names if f"({name}," in each or f"({name})" in each]
    advice = f"Did you mean {terms[0]!r}?" if terms else nearest(name, names) if names else "The model has none."
    raise InputError(f"--reference: there is no category {name!r} among the features. {advice}")


def _level(option: str, name: str, text: str, levels: Sequence[Level]) -> Level:
    """Return the level that is spelled as `text`, or else the one that has its value."""
    spelled = {MISSING if level is None else level: level for level in reversed(levels)}
    alike = [text] if text in spelled else [each for each in spelled if is_positive(each, text)]
    if len(alike) != 1:
        hint = nearest(text, reversed(spelled))
        raise InputError(f"{option}: no training row has the level {text!r} of {name!r}. {hint}")
    return spelled[alike[0]]


def _orders(layout: Layout) -> dict[str, list[Level]]:
    """Return each grouping's levels in order. Without a term of its own, its order shows within the cells."""
    design, keys = layout.design, layout.moments.keys
    orders, runs = design.factor_levels(keys), defaultdict[str, dict[object, list[str]]](lambda: defaultdict(list))
    for key in (key for key in keys if key[0] in design.crossed):
        parts = design.parts(key)
        for name, level in parts.items():
            if name not in design.coded and level is not None:
                runs[name][key[0], *(other for factor, other in parts.items() if factor != name)].append(level)
    return orders | {name: [*order] for name, own in runs.items() if (order := one_order(own.values()))}


def _sizes(layout: Layout) -> dict[str, Counter[Level]]:
    """Return the weight times the exposure of each grouping's levels, from the first column that has the grouping."""
    design, moments = layout.design, layout.moments
    sizes, first = defaultdict[str, Counter[Level]](Counter), dict[str, str]()
    if LEVEL_SIZES in moments.totals:
        totals = moments[LEVEL_SIZES]
    else:  # a valued feature's cross-product with the intercept is the sum of its values
        valued = [name in design.valued for name, _ in moments.keys]
        totals = np.where(valued, moments.level_rows, moments.gram[0, moments.dense :])
    each = zip(moments.keys, totals.tolist(), strict=True)
    for key, size in sorted(each, key=lambda item: item[0][0] in design.valued):
        for name, level in design.parts(key).items():
            if design.term_of[first.setdefault(name, key[0])] == design.term_of[key[0]]:
                sizes[name][level] += size
    return sizes
