"""How a pass is cut into stages."""

import heapq
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fits import table, write
from samplegd.data.opening import open_source
from samplegd.data.parquet.planning import cut
from samplegd.engine.runner import LocalRunner
from samplegd.glm.families import Family
from samplegd.options import Options
from samplegd.scan.expansion import Anchor, expanding
from samplegd.survey.schedule import Units, schedule, seeded_order

LOGISTIC_50 = 3e5  # the difficulty of the benchmark's logistic model


def anchor(rows, difficulty=LOGISTIC_50):
    return Anchor(expanding(Family.of("binomial", Options(), 2), np.zeros((1, 51)), None, True), rows, 0.2, difficulty)


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=80), st.floats(1, 1e9), st.integers(0, 99))
def test_every_unit_is_read_once_and_the_sample_keeps_to_its_room(sizes, difficulty, seed):
    slots = schedule(np.array(sizes, float), sum(sizes), anchor(5000, difficulty), 0.01, 2000, 9000, seed)
    assert sorted(np.concatenate([slot.units for slot in slots])) == list(range(len(sizes)))
    assert sum(slot.rows for slot in slots) == sum(sizes)
    assert sum(slot.kept for slot in slots) <= 9000 + 2 * 2000 + 1e-6


@given(st.integers(20, 3000), st.integers(0, 99))
def test_every_beginning_of_the_order_is_spread_over_the_data(count, seed):
    first = np.sort(seeded_order(count, seed)[: count // 5])
    assert np.diff(np.r_[0, first, count]).max() <= 15  # three times the mean gap


def busy_until(tasks, workers):
    free = [0.0] * workers
    for seconds in tasks:
        heapq.heappush(free, heapq.heappop(free) + seconds)
    return max(free)


@pytest.mark.parametrize("partitions", [800, 1600, 6400])
def test_stages_leave_a_hundred_workers_idle_for_under_a_tenth_of_the_run(tmp_path, partitions):
    """Row groups of 250,000 rows and 100 MB take 0.15 s each, give or take a tenth. A pause takes 0.15 s as well."""
    small = open_source(write(table(10), tmp_path, files=1), Options(), LocalRunner())
    (piece,) = small.partitions[0].pieces
    groups = tuple(replace(piece.groups[0], index=i, rows=250_000, bytes=100 << 20) for i in range(5 * partitions))
    whole = [replace(small.partitions[0], pieces=tuple(run)) for run in cut([piece._replace(groups=groups)], 51)]
    units, random = Units.of(replace(small, partitions=whole)), np.random.default_rng(0)
    rows = units.sizes.sum()
    slots = schedule(units.sizes, rows, anchor(250_000), 0.01, int(5 * rows**0.5), 400_000, 0)

    def seconds(tasks):
        return busy_until([task.rows / 250_000 * 0.15 * random.uniform(0.9, 1.1) for task in tasks], 100)

    staged = sum(seconds(units.partitions(slot.units, 51)) for slot in slots) + 0.15 * (len(slots) - 1)
    assert (len(whole), len(slots) > 1) == (partitions, True)
    assert 1 - seconds(whole) / staged < 0.1


def test_a_stage_reads_its_own_row_groups_of_a_shared_file(tmp_path):
    folder = write(table(9000).assign(n=range(9000)), tmp_path, files=3, row_group_size=500)
    source = open_source(folder, Options(), LocalRunner())
    partitions = Units.of(source).partitions(np.array([0, 2, 3, 7, 17]), 7)
    read = [chunk.batch["n"].to_numpy() for each in partitions for chunk in each.chunks(source.schema(["n"]))]
    assert pq.read_metadata(folder / "part-0000.parquet").num_row_groups == 6
    assert list(np.concatenate(read)) == [500 * group + i for group in (0, 2, 3, 7, 17) for i in range(500)]
