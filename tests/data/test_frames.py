import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dask import delayed

from fits import assert_same_model, fit, table, write
from samplegd.data.frames import Frame
from samplegd.errors import InputError

FRAME = table(900, columns=2).assign(plan=pd.Categorical(["a", "b", "c"] * 300))
X = FRAME.drop(columns="y")
FORMS = {
    "polars": lambda path: pl.from_pandas(FRAME),
    "arrow": lambda path: pa.table(FRAME),
    "empty first partition": lambda path: dd.concat([dd.from_pandas(f, npartitions=1) for f in (FRAME[:0], FRAME)]),
    "target in memory": lambda path: Frame(dd.from_pandas(X, npartitions=3), {"y": FRAME.y}),
    "target cut elsewhere": lambda path: Frame(
        dd.from_pandas(X, npartitions=3), {"y": dd.from_pandas(FRAME.y, npartitions=7)}
    ),
    "columns of one read": lambda path: Frame((read := dd.read_parquet(write(FRAME, path)))[list(X)], {"y": read.y}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_model(form, tmp_path):
    assert_same_model(fit(FRAME).record, fit(FORMS[form](tmp_path)).record, within=1e-6)


def test_a_later_partition_is_not_cut_to_fit_the_first():
    parts = [delayed(pd.DataFrame)({"x": x, "y": [1.5, 2, 4]}) for x in ([1, 2, 4], [1.5, 2, 3])]
    with pytest.raises(InputError, match="'x' is double in partition 1"):
        fit(dd.from_delayed(parts, verify_meta=False))


def test_a_mixed_column_matters_only_if_it_is_used():
    frame = FRAME.assign(notes=[1, "a"] * 450)
    assert fit(frame, exclude=["notes"]).record["rows"] == 900
    with pytest.raises(InputError, match="'notes' must hold one type"):
        fit(frame)


def test_a_short_target_is_named():
    with pytest.raises(InputError, match="'y' has 5 rows"):
        fit(Frame(dd.from_pandas(X, npartitions=3), {"y": np.ones(5)}))
