"""One progress bar for a whole run, on a terminal's stderr.

Work that knows its own parts divides its stretch of the bar among them, and they may divide theirs.
The shares are rough, so the time left is an estimate.
"""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

_FORMAT = "{percentage:3.0f}% |{bar:12}| {elapsed} gone, about {remaining} left: {desc}"
_EARLY_FORMAT = "{percentage:3.0f}% |{bar:12}| {elapsed} gone: {desc}"
_EARLY = 0.1  # until then the time is mostly that of starting, and foretells nothing


@dataclass
class _Stretch:
    bar: tqdm
    start: float = 0.0
    length: float = 1.0
    used: float = 0.0  # the fraction that has been given out

    def reach(self, fraction: float) -> None:
        self.bar.n = max(self.bar.n, self.start + min(fraction, 1.0) * self.length)
        self.bar.bar_format = _EARLY_FORMAT if self.bar.n < _EARLY else _FORMAT


_stretch: ContextVar[_Stretch | None] = ContextVar("stretch", default=None)


@contextmanager
def progress_bar(name: str, *, shown: bool = True) -> Iterator[None]:
    """Show the bar while the work inside runs, unless there is one already or no terminal."""
    if not shown or _stretch.get() or not sys.stderr.isatty():
        yield
        return
    bar = tqdm(desc=name, total=1.0, leave=False, bar_format=_EARLY_FORMAT, dynamic_ncols=True)
    finished = threading.Event()

    def redraw() -> None:  # on a thread of its own, so that the clock runs through a long step
        while not finished.wait(0.25):
            bar.refresh()

    with bar, ExitStack() as undo:
        (clock := threading.Thread(target=redraw, daemon=True)).start()
        undo.callback(clock.join)
        undo.callback(finished.set)
        undo.callback(_stretch.reset, _stretch.set(_Stretch(bar)))
        yield


@contextmanager
def share(fraction: float, name: str | None = None) -> Iterator[None]:
    """Give the work inside the next `fraction` of this stretch of the bar, and any `name`."""
    if (whole := _stretch.get()) is None:
        yield
        return
    part = _Stretch(whole.bar, whole.start + whole.used * whole.length, fraction * whole.length)
    whole.bar.desc, token = name or whole.bar.desc, _stretch.set(part)
    try:
        yield
    finally:
        _stretch.reset(token)
    whole.used += fraction
    whole.reach(whole.used)


@contextmanager
def aside(name: str) -> Iterator[None]:
    """Name an interruption, on the run's bar or else on one that goes when it is over."""
    earlier = stretch.bar.desc if (stretch := _stretch.get()) else None
    with progress_bar(name), share(0, name):
        yield
    if stretch:
        stretch.bar.desc = earlier


def counted(items: Iterable[Item], total: int) -> Iterator[Item]:
    """Yield the `total` items, and move along this stretch of the bar as each one comes."""
    stretch = _stretch.get()
    for done, item in enumerate(items, 1):
        if stretch:
            stretch.reach(stretch.used + (1 - stretch.used) * done / total)
        yield item
