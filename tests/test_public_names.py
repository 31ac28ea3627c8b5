"""Every name in the documentation of release 0.1.0 still imports from where that said."""

from importlib import import_module

import pytest

DOCUMENTED = {
    "samplegd": [
        "GDRegressor", "InputError", "RunError", "SampleGDClassifier", "SampleGDRegressor", "SamplePCA", "compare",
        "load_model", "sample",
    ],
    "samplegd.data.outputs": ["read_record"],
    "samplegd.engine.cluster": ["choose_cluster", "open_cluster"],
    "samplegd.engine.progress": ["watching"],
    "samplegd.report": ["render"],
}  # fmt: skip


@pytest.mark.parametrize(("module", "name"), [(module, name) for module in DOCUMENTED for name in DOCUMENTED[module]])
def test_a_documented_name_imports(module, name):
    found = getattr(import_module(module), name)
    assert callable(found) and found.__name__ == name
