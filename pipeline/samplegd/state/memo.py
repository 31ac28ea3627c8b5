"""Results that later runs can use: a fit, its scores, its finished epochs, and its coefficients."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from samplegd.options import Options
from samplegd.state.codec import digest
from samplegd.state.shelf import Shelf


@dataclass
class Memo:
    """Each name holds one value, with the key of what it was computed from."""

    shelf: Shelf
    plan_id: str  # the key of what holds under this basis, whatever the rows
    rows_id: str  # the key of what holds for these rows only
    swept: bool = False  # this run reads every file, after its survey
    scored: bool = False  # this run reads the holdout

    def key(self, options: Options) -> str:
        """Of what holds for these rows and options."""
        return digest(self.rows_id, options.record() | {"state": None})

    def recall(self, name: str, key: str, classes: Iterable[type] = ()) -> Any:
        stored = self.shelf.read(name, classes)
        return stored[1] if stored and stored[0] == key else None

    def keep(self, name: str, key: str, value: Any) -> None:
        self.shelf.write(name, (key, value))
