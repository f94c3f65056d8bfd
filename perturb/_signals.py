"""Ctrl-C and SIGTERM, handled in another way for a while."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def handling(handler: Callable[[int, object], object], *numbers: int) -> Iterator[None]:
    """Give `handler` these signals. Only the main thread gets any, so elsewhere it does nothing."""
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, restored in earlier.items():
            signal.signal(number, restored)


def interrupt(number: int, _: object) -> None:
    """Unwind as Ctrl-C does, so that joblib stops its workers. Dying at once would leave them."""
    raise KeyboardInterrupt(number)
