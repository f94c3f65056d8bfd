"""Writing to a folder so that nothing is ever lost or half written."""

import errno
import hashlib
import os
import shutil
import signal
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from perturb._signals import handling


def digest(content: bytes) -> str:
    """The checksum by which a file is known to be as it was written."""
    return hashlib.sha256(content).hexdigest()


def write_together(folder: Path, files: Mapping[str, bytes], *, remove: Iterable[str] = ()) -> None:
    """Put `files` in `folder` in their order, and `remove` others: all of that, or none of it."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".writing-", dir=folder, ignore_cleanup_errors=True) as staging:
        new, old = Path(staging, "new"), Path(staging, "old")
        new.mkdir()
        old.mkdir()
        for name, content in files.items():
            with (new / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        held: list[int] = []  # Ctrl-C and a polite kill take effect only afterwards
        hold = handling(lambda number, _: held.append(number), signal.SIGINT, signal.SIGTERM)
        with hold, ExitStack() as undo:
            for name in [*files, *remove]:
                undo.callback(_swap(folder / name, new / name, old / name))
            undo.pop_all()
    _sync(folder)
    for number in held:
        signal.raise_signal(number)


def _swap(target: Path, new: Path, backup: Path) -> Callable[[], object]:
    """Replace `target` by `new`, or remove it if there is none. Return what would undo that."""
    try:
        if existed := target.exists():
            shutil.copy2(target, backup)  # not moved, so that a crash leaves no file missing
        if new.exists():
            new.replace(target)
        else:
            target.unlink(missing_ok=True)
    except PermissionError:  # Windows refuses to replace a file that a program has open
        raise PermissionError(
            f"{target} cannot be replaced, so nothing was: close any program that has it open, "
            "or check its permissions, and run this again"
        ) from None
    return partial(backup.replace, target) if existed else partial(target.unlink, missing_ok=True)


def _sync(folder: Path) -> None:
    """Make the renames in `folder` survive a power cut, where the system has a way to."""
    if os.name != "posix":
        return
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(handle)
