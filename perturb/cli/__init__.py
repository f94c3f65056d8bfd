"""The command: parse, call, print."""

import errno
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

from perturb._progress import progress_bar
from perturb._signals import handling, interrupt
from perturb.cli.options import make_parser

_FIRST_STEPS = {"derive": "Deriving", "verify": "Verifying"}
_BAD_INPUT = 2
_BY_SIGNAL = 128  # plus the signal's number, as shells report it


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' text may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    with redirect_stdout(_UntilClosed(sys.stdout)), redirect_stderr(_UntilClosed(sys.stderr)):
        try:
            with handling(interrupt, signal.SIGTERM), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
                args = make_parser().parse_args(argv)
                with progress_bar(_FIRST_STEPS.get(args.command, "Reading")):
                    # The other commands' libraries are slow to load, and `inspect` needs none.
                    module = "inputs" if args.command == "inspect" else "commands"
                    text, code = getattr(import_module(f"{__name__}.{module}"), args.command)(args)
                print(text)
                return int(code)
        except (ValueError, TypeError, OSError, MemoryError) as error:
            _say(f"error: {str(error) or type(error).__name__}")
            return _BAD_INPUT
        except KeyboardInterrupt as stop:
            _say("interrupted. Earlier results are untouched, and the same command resumes.")
            return _BY_SIGNAL + (signal.SIGTERM if signal.SIGTERM in stop.args else signal.SIGINT)


def _say(message: str) -> None:
    tqdm.write(f"perturb: {' '.join(message.split())}", file=sys.stderr)  # above any progress bar


class _UntilClosed:
    """A stream that drops its text once its reader has gone, as `head` does, so the run goes on."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            print(text, end="", file=self._stream, flush=True)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # the second is Windows' word for it
                raise
            with Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)
