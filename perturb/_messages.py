"""Wording for messages: options, users' names, lists, counts and missing extras."""

import shlex
from collections.abc import Iterable
from importlib import import_module
from typing import Any

MAX_SHOWN = 60  # characters of a user's text


def option(name: str) -> str:
    """Name an option for users of the library and of the command at once."""
    return f"{name}= (--{name})"


def hint(name: str, value: str) -> str:
    """Spell an option with its value, ready to be copied into Python or a shell."""
    return f"{name}={value!r} (--{name} {shlex.quote(value)})"


def quoted(text: object) -> str:
    """Show a user's text on one line."""
    text = str(text)
    shown = repr(text if len(text) <= MAX_SHOWN else text[:MAX_SHOWN] + "...")
    return shown.replace("\\\\", "\\")  # so that "$\log g$" can be copied into an option


def listed(items: Iterable[object], most: int = 12) -> str:
    """Join the first `most` items, and count the rest."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def named(names: Iterable[object], most: int = 12) -> str:
    """List users' names, each in quotes."""
    return listed(map(quoted, names), most)


def counted(count: int, noun: str) -> str:
    """``1 row`` or ``2 rows``."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def install_command(extra: str) -> str:
    """How to add an optional dependency."""
    return f"pip install 'kernel-perturb[{extra}]'"


def import_extra(module: str, extra: str, form: str) -> Any:
    """Import the library that reads the format `form`, or say how to install it."""
    try:
        return import_module(module)
    except ImportError:
        raise ValueError(
            f"reading {form} needs {module.partition('.')[0]}: {install_command(extra)}, "
            "or save the table as CSV"
        ) from None
