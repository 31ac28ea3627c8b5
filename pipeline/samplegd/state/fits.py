"""What the state keeps of fits: the last result, the last optimum, and the epochs of a descent that was interrupted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from samplegd.fit.fitting import Fit
from samplegd.fit.start import WarmStart
from samplegd.model import Model
from samplegd.result import Record
from samplegd.solvers.driver import Epoch
from samplegd.state.documents import Document, digest
from samplegd.state.surveyor import CachedStudy
from samplegd.survey.study import Study


@dataclass(frozen=True)
class StoredFits:
    """Each file holds one value, with the key of what it was computed from."""

    study: CachedStudy
    key: str  # of the rows and the options

    @classmethod
    def of(cls, study: Study, options: Mapping[str, Any]) -> StoredFits | None:
        """Return the fits that are stored beside a study, if that came through the state."""
        return cls(study, digest(study.rows_id, {**options, "state": None})) if isinstance(study, CachedStudy) else None

    def result(self) -> tuple[Model, Record, Record | None] | None:
        """Return the model, the record of its method and its holdout's metrics, if this very fit has been made."""
        if (stored := self._read("fit", self.key)) is None:
            return None
        return Model.from_json(stored.facts["model"], "--state"), stored.facts["method"], stored.facts["holdout"]

    def warm_start(self) -> WarmStart:
        """Return the last optimum, in which new levels have no effect, and any epochs to go on from."""
        encoding, last, finished = self.study.encoding, self._read("optimum", self.study.plan_id), []
        if epochs := self._read("epochs", self.key):
            finished = [Epoch(v, *facts) for v, facts in zip(epochs.arrays["v"], epochs.facts["epochs"], strict=True)]
        if last is None or tuple(last.facts["classes"]) != encoding.classes:
            return WarmStart(epochs=tuple(finished), checkpoint=self._keep_epochs)
        theta = encoding.basis.rearranged(last.arrays["theta"], list(map(tuple, last.facts["keys"])), encoding.keys)
        return WarmStart(theta, last.facts["loss"], tuple(finished), self._keep_epochs)

    def keep(self, fit: Fit, model: Model, method: Record, holdout: Mapping[str, float] | None) -> None:
        """Store a result, and its optimum as a start for other rows. Least squares needs no start."""
        encoding, problem = self.study.encoding, fit.parametrisation.problem
        self._write("fit", self.key, {"model": model.to_json(), "method": method, "holdout": holdout})
        if fit.status == "converged" and not problem.family.least_squares:
            facts = {"keys": encoding.keys, "classes": encoding.classes, "loss": fit.point.loss / problem.rows}
            self._write("optimum", self.study.plan_id, facts, theta=problem.space.theta(fit.point.v))

    def _keep_epochs(self, epochs: list[Epoch]) -> None:
        facts = [[each.loss, each.gradient_norm, each.seconds, each.passes] for each in epochs]
        self._write("epochs", self.key, {"epochs": facts}, v=np.array([each.v for each in epochs]))

    def _write(self, name: str, key: str, facts: Record, **arrays: np.ndarray) -> None:
        self.study.folder.write(name, Document({"key": key, **facts}, arrays))

    def _read(self, name: str, key: str) -> Document | None:
        stored = self.study.folder.read(name)
        return stored if stored and stored.facts["key"] == key else None
