"""The memory plan for large factors. It follows from the levels and the width, and never from the rows."""

from collections.abc import Sequence

import pyarrow as pa

from samplegd.effects.shards import SORT_BYTES
from samplegd.engine.runner import Runner
from samplegd.errors import InputError
from samplegd.formula.syntax import Grouped
from samplegd.survey.memory import FIXED

LABEL_COPIES = 3  # as they travel, as they are, and their index
VECTORS = 7  # over all the levels: the effects, a step and a trial, with their copies in messages
MATRICES = 9  # of (the rest's levels, width): the right-hand sides and the state of conjugate gradients
CLUSTER_SUMS = 3  # of (clusters, width), while they merge


def need(levels: Sequence[pa.Table], factors: int, width: int) -> int:
    """Return the most bytes for one task, or for the client, beside the rows' allowance. The `factors` come first."""
    sizes = [len(each) for each in levels]
    of_factors = VECTORS * sum(sizes[:factors]) + MATRICES * sum(sizes[1:factors]) * (width + 1)
    of_clusters = CLUSTER_SUMS * sum(sizes[factors:]) * (width + 1)
    return FIXED + SORT_BYTES + LABEL_COPIES * sum(each.nbytes for each in levels) + 8 * (of_factors + of_clusters)


def check_room(
    runner: Runner, groupings: Sequence[Grouped], levels: Sequence[pa.Table], factors: int, width: int
) -> None:
    """Refuse levels that one task has no room for."""
    if (needed := need(levels, factors, width)) > runner.task_memory:
        counts = " and ".join(f"{len(own):,} of {each.name!r}" for each, own in zip(groupings, levels, strict=True))
        raise InputError(
            f"The levels ({counts}) and {width - 1:,} encoded columns need about {needed / 1e9:.2f} GB for one task, "
            f"but a worker thread has {runner.task_memory / 1e9:.2f} GB. Use fewer, or workers with more memory."
        )
