"""How kernels are compiled, and the arrays that they take.

Only this module may use Numba's undocumented options: `_nrt`, `no_cfunc_wrapper` and
`no_cpython_wrapper`. They are why pyproject.toml bounds its version from above.
"""

from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

import numba
import numpy as np
from numba.extending import is_jitted
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

integer = cast(type[int], np.int64)
"""Wraps a literal argument, for which Numba would compile the callee once more."""

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Array = TypeVar("_Array", bound=NDArray[Any])
_OPTIONS: dict[str, Any] = {
    # Not `contract` or `reassoc`: a node must get the same score alone as in a vectorised run.
    "fastmath": {"nnan", "ninf", "nsz"},
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def grown(array: _Array, shape: tuple[int, ...], fill: int = 0) -> _Array:
    """A copy that is at least so large. `np.pad` is too slow for a pool's many small arrays."""
    larger = np.full(tuple(map(max, shape, array.shape)), fill, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return cast(_Array, larger)


def kernel(function: _Function) -> _Function:
    """Compile a function that allocates nothing, so that it can do without reference counts."""
    return cast(_Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(_stamped(function)))


def inner(function: _Function) -> _Function:
    """A kernel that only other kernels call. Without a way in from Python, it compiles sooner."""
    return cast(_Function, numba.njit(**_INNER_OPTIONS)(_stamped(function)))


def _stamped(function: _Function) -> _Function:
    """Name it after all that is compiled into it.

    Numba files its cache by name, and notices a change only in the kernel's own file, not in the
    kernels and constants that it imports.
    """
    named: Collection[Any] = function.__globals__.values()
    imported: list[object] = [value for value in named if isinstance(value, int | float)]
    imported += [value.py_func.__qualname__ for value in named if is_jitted(value)]
    stamp = crc32(repr(imported).encode(), _checksum(function.__code__.co_filename))
    function.__qualname__ += f"_{stamp:08x}"
    return function


@cache
def _checksum(source: str) -> int:
    return crc32(Path(source).read_bytes())
