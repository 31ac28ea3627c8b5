"""Imported before a local worker starts: it loads what every job's first task would have to wait for."""

import gc
from importlib import import_module


def _warm_up() -> None:
    import numpy as np

    from samplegd.data.hashing import uniform

    import_module("distributed")
    import_module("pandas")  # Arrow loads it on its first conversion
    uniform(np.zeros(1, np.uint64), 0, "")  # Numba sets itself up on its first call


gc.disable()  # imports make many objects and no garbage
_warm_up()
gc.freeze()
gc.enable()
