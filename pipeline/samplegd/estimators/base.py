"""What the estimators share: parameters, the shape of their input, and saving."""

import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from samplegd import __version__
from samplegd.common.redaction import redact
from samplegd.data.outputs import publish
from samplegd.estimators.inputs import InputColumns


class Estimator(BaseEstimator):
    """The base of the estimators. `with_options` gives each its parameters."""

    missing: str
    storage_options: Mapping[str, Any] | None

    if TYPE_CHECKING:

        def __init__(self, **options: Any) -> None: ...  # `takes` writes the real one

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    def __repr__(self, *arguments: Any, **keywords: Any) -> str:
        secrets = self.storage_options if isinstance(self.storage_options, Mapping) else None
        return redact(super().__repr__(*arguments, **keywords), secrets)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the result folder that the command line would, to a local path or an fsspec URL."""
        check_is_fitted(self)
        files, inputs = self._files(), self.record_["inputs"]
        made = {
            "versions": {"samplegd": __version__},
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        paths = inputs.get("paths", [inputs["data"]]) if inputs.get("files") else []
        sources = [path for path in paths if "://" not in path]
        with publish(folder, sources, self.storage_options, names=files) as stage:
            for name, content in files.items():
                stage.write(name, content)
            stage.commit(made | self.record_ | {"out": redact(os.fspath(folder))})

    def _files(self) -> dict[str, str | bytes]:
        """Return the files that `save` writes beside the record, by name."""
        return {}

    def _set_record(self, record: dict[str, Any], others: Sequence[str] = ()) -> None:
        """Keep a fit's record, and what it says of the input columns. New rows need the features and these `others`."""
        inputs = record.setdefault("inputs", {})
        needed = (*record["features"], *(name for name in others if name not in inputs.get("beside", ())))
        columns = tuple(inputs.get("columns") or dict.fromkeys(needed))
        self.record_ = record
        self.n_features_in_ = len(columns)
        self._inputs = InputColumns(type(self).__name__, columns, inputs.get("named", True), needed)
        if self._inputs.named:
            self.feature_names_in_ = np.array(columns, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
