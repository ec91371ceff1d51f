"""How kernels are compiled and cached."""

import sys
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba import njit, typeof, types
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler_lock import global_compiler_lock

from estimo import clock

# Serial kernels that release the GIL are safe across threads and forks. Fast-math would undo double-double sums.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
ANY_MATRIX, ANY_VECTOR = (types.Array(types.float64, ndim, "A", readonly=True, aligned=False) for ndim in (2, 1))


@cache
def _source_digest() -> str:
    return sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))).hexdigest()


@cache
def _announce(remark: str) -> None:
    print(f"estimo: compiling its kernels for this machine, which takes a few seconds. {remark}", file=sys.stderr)


class _NoCache(NullCache):  # type: ignore[misc]
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _announce("Set NUMBA_CACHE_DIR to a writable folder to keep them.")


class _PackageCache(FunctionCache):  # type: ignore[misc]
    """Numba's disk cache, made to notice a change in any kernel file and not only in the caller's."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        # Not the closure, as in Numba's key: a kernel that is held in one pickles differently in each process.
        return sig, codegen.magic_tuple(), _source_digest()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's own method first loads its whole typing library and scipy.linalg, which only compiling needs.
        from numba.core.runtime import rtsys

        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            if (loaded := self._load_overload(sig, target_context)) is not None:
                return loaded
        _announce("Later runs reuse them.")
        return None


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that Python calls, on first use, and keep it on disk where there is a place to write."""
    dispatcher = njit(**_OPTIONS, **options)(function)
    dispatcher.compile = global_compiler_lock(clock.stopped()(dispatcher.compile))
    try:
        dispatcher._cache = _PackageCache(function)
    except RuntimeError:  # Numba found no folder that it may write to
        dispatcher._cache = _NoCache()
    return dispatcher


def lean_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that cannot allocate arrays, and so spends no time on counting references to them."""
    return kernel(function, _nrt=False)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It cannot allocate arrays."""
    return njit(**_OPTIONS, no_cpython_wrapper=True, _nrt=False)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper whose loops are often so short that a call would cost as much."""
    dispatcher = helper(function)
    dispatcher.targetoptions["forceinline"] = True
    return dispatcher


def direct(dispatcher: Any, *arguments: Any) -> Callable[..., Any]:
    """A kernel for exactly the types of these arguments. It is quicker to call, because it does not check them."""
    return dispatcher.compile(tuple(map(typeof, arguments)))


def compiled_once(function: Callable[..., Any], *signature: Any) -> Callable[[], Any]:
    """The way to a kernel that takes the user's arrays as they lie, and is not compiled anew for each layout."""

    @cache
    def load() -> Any:
        dispatcher = kernel(function)
        dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    return load
