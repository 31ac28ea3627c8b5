"""How a fitted estimator looks in a notebook."""

from collections.abc import Callable
from typing import Any

from samplegd.report.text import summary_of


class SummaryInNotebook:
    """Shows the summary as tables, once fitted. Until then it leaves scikit-learn's diagram of the parameters."""

    record_: dict[str, Any]

    @property
    def _repr_html_(self) -> Callable[[], str]:
        return summary_of(self.record_)._repr_html_ if hasattr(self, "record_") else super()._repr_html_  # type: ignore[misc]

    def _repr_mimebundle_(self, **wanted: Any) -> dict[str, str]:
        if hasattr(self, "record_"):
            return {"text/plain": repr(self), "text/html": self._repr_html_()}
        return super()._repr_mimebundle_(**wanted)  # type: ignore[misc]
