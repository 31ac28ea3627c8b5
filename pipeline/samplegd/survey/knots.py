"""Learn what a formula's terms need of the data before they can be computed: knots, bounds, bands and polynomials.

One read of their columns finds each expression's exact range over the training rows, and its values in a seeded,
uniform spread of them. So the order of the rows in the files plays no part.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np
import pyarrow as pa

from samplegd.data.hashing import uniform
from samplegd.data.source import Chunk, Partition, Source
from samplegd.design.design import Design
from samplegd.design.expressions import Inputs
from samplegd.design.factors import Factor, Spread
from samplegd.design.roles import Roles
from samplegd.design.rows import Rows
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.formula.syntax import columns_in
from samplegd.scan.statistic import Reduction, sweep

EXACT_ROWS = 1_000_000  # up to this many values, the spread is all of them
SPREAD_ROWS = 100_000  # and above, about this many


@dataclass(frozen=True)
class _Seen:
    """What some rows show. The arrays have an entry for each factor."""

    counts: np.ndarray  # of the training rows that have a value
    lows: np.ndarray
    highs: np.ndarray
    values: list[np.ndarray]  # of the rows in the spread
    dropped: Counter[str]


def with_knots(roles: Roles, source: Source, rows: Rows, schema: pa.Schema, runner: Runner) -> tuple[Roles, float]:
    """Return the roles with every factor learnt, and the passes that it took, by the share of the columns read.

    The spread's size is first guessed from the files' rows. If far fewer of them are used, it is drawn again.
    """
    design = roles.design
    if not (factors := [factor for factor in design.factors.values() if factor.unlearnt]):
        return roles, 0.0
    own = [name for factor in factors for name in columns_in(factor.expression)]
    names = {*rows.inputs, *(own if rows.columns.missing == "fill" else design.inputs)}
    narrow = pa.schema([field for field in schema if field.name in names])
    shares, reads = np.full(len(factors), _share(source.rows) if source.rows else 0.0), 0
    while True:
        statistic = Reduction(partial(_look, factors, rows, design, shares), _merged, most=64)
        seen = sweep(statistic, runner, source.partitions, partial(_read, narrow), "knots")
        counts, dropped = runner.fetch(runner.submit(attrgetter("counts", "dropped"), seen))
        reads, wanted = reads + 1, np.array([_share(count) for count in counts])
        if reads > 1 or (shares >= np.where(wanted < 1, wanted / 4, 1)).all():
            break
        shares = wanted
    if not counts.any() and dropped:
        reasons = source.skipped.reasons(dropped)
        raise InputError(f"No row of {source.location} is left to learn {factors[0].name!r} from: {reasons}.")
    learnt = runner.fetch(runner.submit(_learnt, factors, seen))
    return replace(roles, design=design.having_learnt(learnt)), reads * len(narrow) / len(schema)


def _share(rows: int) -> float:
    return 1.0 if rows <= EXACT_ROWS else SPREAD_ROWS / rows


def _read(schema: pa.Schema, partition: Partition) -> Iterator[Chunk]:
    yield Chunk.empty(schema)  # so that a partition with no rows has a value too
    yield from partition.chunks(schema)


def _look(factors: Sequence[Factor], rows: Rows, design: Design, shares: np.ndarray, chunk: Chunk) -> _Seen:
    dropped = Counter[str]()
    kept = rows.select(chunk, design, dropped)
    inputs, u = Inputs(kept), uniform(kept.ids, rows.split.seed, "knots")
    picks = {share: np.flatnonzero(u < share) for share in shares}
    each = [inputs.value(factor.expression, factor.name) for factor in factors]
    gaps = [inputs.missing(columns_in(factor.expression)) for factor in factors]
    whole = [x if gap is None else x[~gap] for x, gap in zip(each, gaps, strict=True)]
    lows, highs = np.array([(x.min(initial=np.inf), x.max(initial=-np.inf)) for x in whole]).T
    values = [x[picks[share]] for x, share in zip(each, shares, strict=True)]
    return _Seen(np.array(list(map(len, whole))), lows, highs, values, dropped)


def _merged(parts: Sequence[_Seen]) -> _Seen:
    return _Seen(
        np.sum([part.counts for part in parts], axis=0),
        np.min([part.lows for part in parts], axis=0),
        np.max([part.highs for part in parts], axis=0),
        [np.concatenate(own) for own in zip(*(part.values for part in parts), strict=True)],
        sum((part.dropped for part in parts), Counter()),
    )


def _learnt(factors: Sequence[Factor], seen: _Seen) -> dict[str, Factor]:
    spreads = map(
        Spread, seen.lows.tolist(), seen.highs.tolist(), (np.sort(x[~np.isnan(x)]) for x in seen.values), strict=True
    )
    return {factor.name: factor.learnt(spread) for factor, spread in zip(factors, spreads, strict=True)}
