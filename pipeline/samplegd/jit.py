"""The three ways in which this package compiles a function with Numba."""

from numba import njit

compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})
"""For a loop whose sums may be reordered, so that it can use vector instructions."""

compiled_strictly = njit(cache=True, nogil=True, error_model="numpy")
"""For a formula whose order of operations decides its accuracy."""

inlined = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"}, forceinline=True)
"""For a function that is compiled into its callers, where arguments that are constant there settle its branches."""
