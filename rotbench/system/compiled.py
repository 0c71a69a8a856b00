"""How numba compiles the inner loops: cached on disk, and free of Python's lock."""

import numba

kernel = numba.njit(cache=True, nogil=True, error_model="numpy")
inlined = numba.njit(inline="always", error_model="numpy")
"""For the scalar helpers of a kernel's loop, which vectorises only if it calls nothing."""
