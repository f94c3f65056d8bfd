"""Dense matrices in memory: refused if they cannot fit, and filled a tile at a time."""

import os
import sys
from collections.abc import Callable, Iterator, Sized
from pathlib import Path
from typing import TypeVar

import numpy as np

from perturb._checks import Array

Result = TypeVar("Result")

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ALWAYS_FITS = 2**26  # bytes: not worth asking the system
_USABLE = 0.8  # the interpreter, the system and the working arrays need the rest
# Numbers in one working array. A few fit in a core's cache, and the side is no power of two,
# which would make the rows of a transposed tile collide there.
TILE = 248**2


def memory_limit() -> float:
    """Bytes that this process may have: the least of the machine's, its container's and its own."""
    if sys.platform == "win32":  # Windows does not overcommit, so NumPy refuses at once there
        return float("inf")
    import resource

    stated = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    limits = [int(text) for text in stated if text.isdigit()]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(limit for limit in limits if limit > 0)


def require_room(n: int, m: int, *, matrices: int = 1) -> None:
    """Raise a ValueError unless so many (n, m) matrices of floats fit in memory."""
    needed = 8 * n * m * matrices
    if needed > _ALWAYS_FITS and needed > (usable := _USABLE * memory_limit()):
        held = "a matrix" if matrices == 1 else f"{matrices} matrices"
        raise ValueError(
            f"X is too large for a dense result: {held} of {n:,} × {m:,} would need "
            f"{needed / 1e9:,.1f} GB of memory, and {usable / 1e9:,.1f} GB can be used. Take fewer "
            "rows, or call gram_drift, which summarises the change without holding a matrix"
        )


def within_floats(compute: Callable[[], Result], what: str) -> Result:
    """Return `compute()`, or raise a ValueError if it overflows."""
    with np.errstate(over="ignore", invalid="ignore"):
        result = compute()
        values = np.ravel(np.asarray(result))
        finite = np.isfinite(values @ values) or np.isfinite(values).all()  # the quick test first
    if not finite:
        raise ValueError(
            f"{what} is too large for 64-bit floats: rescale X and its noise, "
            "or lower the kernel's gamma or degree"
        )
    return result


def tiles(n: int, m: int, entries: int, *, upper: bool = False) -> Iterator[tuple[slice, slice]]:
    """Cover an (n, m) matrix, or its upper triangle, with tiles of about so many entries."""
    height = max(int(entries**0.5), 1)
    width = height
    if not upper:
        height = max(height, entries // m)
        width = max(width, entries // n)
    for top in range(0, n, height):
        for left in range(top if upper else 0, m, width):
            yield slice(top, top + height), slice(left, left + width)


def tile_entries(held: float) -> int:
    """The entries in a tile whose working arrays hold so many numbers for each."""
    return int(TILE / held) + 1


def fill(tile: Callable[[slice, slice], Array], a: Sized, b: Sized, held: float = 1) -> Array:
    """Assemble the matrix of rows `a` against rows `b`. If `b` is `a`, half of it is mirrored."""
    # Once glibc has seen a large block freed, it keeps working arrays of that size for the next
    # tile, and no longer returns them to the system. That is up to five times faster.
    np.empty(32 * TILE)
    matrix, symmetric = np.empty((len(a), len(b))), a is b
    for rows, columns in tiles(len(a), len(b), tile_entries(held), upper=symmetric):
        block = tile(rows, columns)
        if symmetric and rows == columns:
            np.maximum(block, block.T, out=matrix[rows, columns])  # they differ by rounding
            continue
        if symmetric:
            matrix[columns, rows] = block.T
        matrix[rows, columns] = block
    return matrix
