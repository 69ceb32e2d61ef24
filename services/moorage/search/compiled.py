"""How kernels are compiled, and the arrays that they take."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    # Not `contract` or `reassoc`: a node must get the same score alone as in a vectorised run.
    "fastmath": {"nnan", "ninf", "nsz"},
    "error_model": "numpy",
    "_nrt": False,
}


def kernel(function: _Function) -> _Function:
    """Compile a function that allocates nothing, so that it can do without reference counts."""
    return cast(_Function, numba.njit(**_OPTIONS)(function))
