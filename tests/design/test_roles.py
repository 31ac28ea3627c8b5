"""Which integer columns are features by default, and which only number the rows."""

import dask.dataframe as dd
import numpy as np
import pyarrow.parquet as pq
import pytest

from fits import fit, table, write

ROWS = 60_000
FORMS = {
    "frame": lambda frame, folder: frame,
    "dask": lambda frame, folder: dd.from_pandas(frame, npartitions=3),
    "one row group": lambda frame, folder: write(frame, folder, 1),
    "a file for each entity": lambda frame, folder: write(frame, folder, 6),
    "many files": lambda frame, folder: write(frame, folder, 37, row_group_size=500),
}


@pytest.mark.parametrize("form", FORMS)
def test_ids_are_left_out_and_flags_and_days_stay(form, tmp_path):
    random, row = np.random.default_rng(0), np.arange(ROWS)
    useful = {
        "has_id": random.integers(0, 2, ROWS),
        "id_checked": random.integers(0, 2, ROWS),
        "day": row % 10_000,
        "epoch": 3600 * (row % 10_000) + row // 10_000,
        "amount": random.permutation(ROWS) * 3,
        "days_then_constant": np.minimum(row, 20_000),
    }
    ids = {"n": row, "policy": np.cumsum(random.integers(1, 9, ROWS)), "IDpol": row % 999, "shop_id": row // 20_000}
    record = fit(FORMS[form](table(ROWS, columns=1).assign(**useful, **ids), tmp_path)).record
    assert (record["features"], set(record["left_out"])) == (["x0", *useful], set(ids))


def test_an_id_is_found_across_hive_folders(tmp_path):
    areas = np.random.default_rng(0).choice(list("abcde"), ROWS)
    frame = table(ROWS, columns=1).assign(policy=np.arange(ROWS) * 2, area=areas)
    frame.to_parquet(tmp_path, partition_cols=["area"])
    assert list(fit(tmp_path).record["left_out"]) == ["policy"]


def test_without_statistics_the_first_rows_rule_nothing_out(tmp_path):
    frame = table(ROWS, columns=1).assign(day=np.arange(ROWS) % 10_000, has_id=np.arange(ROWS) % 3 // 2)
    assert fit(write(frame, tmp_path, 1, write_statistics=False)).record["left_out"] == {}


@pytest.mark.parametrize("name", ["IDpol", "policy"])
def test_the_policy_number_of_the_french_motor_data(name, reference, tmp_path):
    policies = pq.read_table(reference / "freMTPL2.parquet", columns=["IDpol", "DrivAge", "ClaimNb"])
    pq.write_table(policies.rename_columns({"IDpol": name}), tmp_path / "t.parquet", row_group_size=100_000)
    assert list(fit(tmp_path, "ClaimNb").record["left_out"]) == [name]
