"""A design is a list of terms. It says what the design matrix's columns are, in training and in prediction alike."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from samplegd.data.schema import Column
from samplegd.data.source import Chunk
from samplegd.design.cells import ANY, cell_of, cell_text
from samplegd.design.columns import incomplete
from samplegd.design.factors import FACTORS, Factor, Grouping
from samplegd.design.levels import MISSING, Key, in_order
from samplegd.design.product import Product, factor_names
from samplegd.design.terms import KINDS, PLAIN, Category, Term


@dataclass(frozen=True)
class Design:
    """The terms of a model, in the order that the user or the files list them.

    Its matrix has a column of ones, the `dense` columns, and then one sparse column for each `Key`. Most are
    indicators: of a level of a `coded` column, or of the missing values of a dense one or of one of the `gaps`. The
    others are a `valued` column within one cell. Sparse columns are held as integer codes, and never expanded.
    """

    terms: tuple[Term, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the terms."""
        return tuple(term.name for term in self.terms)

    @property
    def derived(self) -> list[str]:
        """The names of the terms that are more than one input column as it is."""
        return [term.name for term in self.terms if type(term) not in PLAIN]

    @cached_property
    def products(self) -> list[Product]:
        return [term for term in self.terms if isinstance(term, Product)]

    @cached_property
    def factors(self) -> dict[str, Factor]:
        """The products' factors, by name."""
        return {factor.name: factor for term in self.products for factor in term.factors}

    @cached_property
    def groupings(self) -> dict[str, Grouping]:
        """All that has levels, by name. That includes the plain categories."""
        plain = (Grouping(t.name, ("label", t.name), t.base) for t in self.terms if isinstance(t, Category))
        return {each.name: each for each in (*plain, *self.factors.values()) if isinstance(each, Grouping)}

    def having_learnt(self, factors: Mapping[str, Factor]) -> Design:
        """Return the design with these in place of its unlearnt factors that have the same name and expression."""

        def learnt(own: Factor) -> Factor:
            other = factors.get(own.name, own)
            return other if own.unlearnt and other.expression == own.expression else own

        new = {term.name: replace(term, factors=tuple(map(learnt, term.factors))) for term in self.products}
        return Design(tuple(new.get(term.name, term) for term in self.terms))

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The input columns to read."""
        return tuple(dict.fromkeys(name for term in self.terms for name in term.inputs()))

    @cached_property
    def numeric_inputs(self) -> frozenset[str]:
        """The inputs that some term computes with. The others are only read as levels."""
        return frozenset(name for term in self.terms for name, type_ in term.inputs().items() if type_ != "category")

    @cached_property
    def dense(self) -> tuple[str, ...]:
        """The names of the dense columns, without the ones."""
        return tuple(name for term in self.terms for name in term.dense_names())

    @cached_property
    def coded(self) -> tuple[str, ...]:
        """The names of the coded columns."""
        return tuple(name for term in self.terms for name in term.coded_names())

    @cached_property
    def valued(self) -> frozenset[str]:
        """The names of the valued columns."""
        return frozenset(name for term in self.products for name in term.valued_names())

    @cached_property
    def crossed(self) -> dict[str, Product]:
        """The coded and valued columns whose levels are cells, each with its term."""
        terms = (term for term in self.products if term.groupings and len(term.factors) > 1)
        return {name: term for term in terms for name in term.columns}

    @cached_property
    def gaps(self) -> dict[str, str]:
        """The inputs of products that need an indicator of their missing values, each with the first term to use it."""
        marked = {*self.dense, *self.coded}
        return {n: term.name for term in reversed(self.products) for n in term.number_inputs if n not in marked}

    @cached_property
    def term_of(self) -> dict[str, str]:
        """The name of the term that each column belongs to, in the order to show the columns."""
        owners: dict[str, str] = {}
        for term in self.terms:
            names = [*term.dense_names(), *term.coded_names()]
            if isinstance(term, Product):
                names += [*term.valued_names(), *(n for n in term.number_inputs if self.gaps.get(n) == term.name)]
            owners |= dict.fromkeys(names, term.name)
        return owners

    @cached_property
    def _dense_starts(self) -> list[tuple[Any, int]]:
        widths = [len(term.dense_names()) for term in self.terms]
        starts = accumulate(widths, initial=0)
        return [(term, start) for term, start, width in zip(self.terms, starts, widths, strict=False) if width]

    def dense_starts(self, products: bool) -> list[tuple[Any, int]]:
        """Return the `products` that have dense columns, or the other such terms, each with its first's place."""
        return [each for each in self._dense_starts if (type(each[0]) is Product) == products]

    @cached_property
    def valued_slots(self) -> list[tuple[Product, slice]]:
        """The terms that have valued columns, each with its rows of a block's `places` and `values`."""
        terms = [term for term in self.products if term.valued_names()]
        stops = accumulate(term.slots for term in terms)
        return [(term, slice(stop - term.slots, stop)) for term, stop in zip(terms, stops, strict=True)]

    @property
    def slots(self) -> int:
        """The most valued columns that one row is in."""
        return self.valued_slots[-1][1].stop if self.valued_slots else 0

    @cached_property
    def twins(self) -> dict[str, int]:
        """The valued columns that training shifts, each with the dense column of the same number, whose shift it takes.

        A shift leaves the model as it is only where the cells are a term of their own.
        """
        twins, dense = {}, {name: j for j, name in enumerate(self.dense)}
        for term, _ in self.valued_slots:
            number, cells = (":".join(each.name for each in part) for part in (term.numbers, term.groupings))
            if number in dense and cells in self.coded:
                twins[term.name] = dense[number]
        return twins

    def margin(self, key: Key) -> Key:
        """Return the key of the indicator of a valued column's cell."""
        names = [each.name for each in self.crossed[key[0]].groupings]
        return ":".join(names), key[1] if len(names) > 1 else cell_of(key[1])[0]  # type: ignore[return-value]

    @cached_property
    def contrasts(self) -> dict[str, frozenset[str]]:
        """For each interaction, the groupings that lose their reference level in it.

        This is R's rule: they do if an earlier term already spans the interaction without them.
        """
        found, earlier = {}, dict[frozenset[str], list[frozenset[str]]]()
        for term in self.terms if self.crossed else ():
            numbers, groupings = factor_names(term)
            alike = earlier.setdefault(numbers, [])
            if len(numbers) + len(groupings) > 1:
                found[term.name] = frozenset(n for n in groupings if any(groupings - {n} <= other for other in alike))
            alike += [groupings] if numbers or groupings else []
        return found

    def parts(self, key: Key) -> dict[str, Any]:
        """Return the level of each grouping in a key. The indicator of a missing number has none."""
        name, level = key
        if name in self.crossed:
            return dict(zip((each.name for each in self.crossed[name].groupings), cell_of(level), strict=True))
        return {name: level} if name in self._coded else {}

    @cached_property
    def _coded(self) -> frozenset[str]:
        return frozenset(self.coded)

    def factor_levels(self, keys: Iterable[Key]) -> dict[str, list[str | None]]:
        """Return the levels of each grouping and coded column, as these keys first mention them."""
        levels: dict[str, dict[str | None, None]] = {}
        for key in keys:
            for name, level in self.parts(key).items():
                if level is not ANY:
                    levels.setdefault(name, {})[level] = None
        return {name: list(own) for name, own in levels.items()}

    def label(self, key: Key) -> str:
        """Return the name of a key's coefficient, such as `region=R11` or `age:sex=m`."""
        name, term = key[0], self.crossed.get(key[0])
        levels = self.parts(key) if term else {name: key[1]}
        shown = {factor: f"{factor}={MISSING if level is None else level}" for factor, level in levels.items()}
        return ":".join(shown.get(part, part) for part in term.columns[name]) if term else shown[name]

    def column_behind(self, name: str, columns: Mapping[str, Column]) -> Column | None:
        """Return the input column whose values are the levels of this grouping, if there is one."""
        expression = self.groupings[name].expression if name in self.groupings else ()
        return columns.get(expression[1]) if expression[:1] == ("label",) else None

    def sorted_keys(self, keys: Sequence[Key], columns: Mapping[str, Column]) -> tuple[Key, ...]:
        """Sort keys by column, and then by each grouping's own order of levels, with the missing level last."""
        places, ranks = {name: place for place, name in enumerate(self.term_of)}, {}
        for name, levels in self.factor_levels(keys).items():
            order = in_order((level for level in levels if level is not None), self.column_behind(name, columns))
            ranks[name] = {level: rank for rank, level in enumerate([*order, None])}
        return tuple(sorted(keys, key=lambda k: [places[k[0]], *(ranks[n][v] for n, v in self.parts(k).items())]))

    def averages(self, key: Key) -> Iterator[tuple[Key, list[str]]]:
        """Yield the key of each average over some groupings that this key is part of, with those groupings."""
        levels = self.parts(key)
        for mask in range(1, 1 << len(levels)):
            over = [name for bit, name in enumerate(levels) if mask >> bit & 1]
            yield (key[0], cell_text(ANY if name in over else level for name, level in levels.items())), over

    def numbers(self, chunk: Chunk) -> list[np.ndarray]:
        """Return the raw values of each dense column, with NaN where one is missing. They may be views of `chunk`."""
        return [values for term in self.terms for values in term.dense(chunk)]

    def incomplete(self, chunk: Chunk, error: bool) -> np.ndarray:
        """Return which rows miss some input. With `error`, such a row is refused."""
        return incomplete(chunk, sorted(self.inputs, key=lambda name: name not in self.numeric_inputs), error)

    def to_json(self) -> list[dict[str, Any]]:
        """Return each term, and each factor in it, as an object of its `kind` and those fields that have a value."""
        return _saved(self.terms)

    @classmethod
    def from_json(cls, stored: Sequence[Mapping[str, Any]]) -> Design:
        """Invert `to_json`. A kind that is not registered is a ValueError."""
        return cls(restored(stored))


def _saved(value: Any) -> Any:
    if is_dataclass(value):
        given = [each.name for each in fields(value) if not (each.default is getattr(value, each.name) is None)]
        return {"kind": type(value).__name__, **{name: _saved(getattr(value, name)) for name in given}}
    return list(map(_saved, value)) if isinstance(value, tuple) else value


def restored(value: Any) -> Any:
    """Return JSON's lists as tuples, and its objects as the terms and factors that they stand for."""
    if isinstance(value, Mapping):
        if not (kind := KINDS.get(value["kind"]) or FACTORS.get(value["kind"])):
            raise ValueError(f"it has a term of the unknown kind {value['kind']!r}")
        return kind(**{name: restored(item) for name, item in value.items() if name != "kind"})
    return tuple(map(restored, value)) if isinstance(value, list | tuple) else value
