"""Compiling with numba, through a cache that may be missing, read-only or damaged."""

import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

from numba import njit

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]

_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "nogil": True}
# For functions that only compiled code calls, so the wrappers that Python needs are left out.
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inner: Decorator = njit(**_NO_WRAPPERS, **_OPTIONS)


class CacheWarning(UserWarning):
    """The compiled solver could not be saved, or read back."""


def compiled(signature: str) -> Decorator:
    """Compile now, or load from numba's cache: beside the source, or else in the user's home."""

    def compile_now(function: Callable[..., Any]) -> Callable[..., Any]:
        try:
            return _through_cache(njit(cache=True, **_OPTIONS)(function), signature)
        except (RuntimeError, OSError):
            _warn("the compiled solver cannot be saved, so each process compiles it anew")
            return njit(signature, **_OPTIONS)(function)

    return compile_now


def _through_cache(cached: Any, signature: str) -> Any:
    try:
        cached.compile(signature)
    except Exception:  # unpickling damaged bytes can raise anything
        cached.recompile()  # which empties the cache
        cached.compile(signature)
        _warn(f"numba's cache in {cached.stats.cache_path} was damaged, so it was made anew")
    cached.disable_compile()
    return cached


def _warn(fault: str) -> None:
    fix = "If this recurs, set NUMBA_CACHE_DIR to another folder that you can write to"
    warnings.warn(f"{fault}. {fix}", CacheWarning, stacklevel=1)
