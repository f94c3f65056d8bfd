"""Finding the columns that a user names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from perturb._messages import hint, named, option, quoted

LABEL_NAMES = frozenset(
    {"class", "classes", "classification", "class label", "label", "labels", "target", "y"}
    | {"diagnosis", "outcome", "species", "survived"}
)


def words(name: str) -> str:
    """Spell a name as lower-case words: ``PatientID`` and ``patient_id`` give ``patient id``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return " ".join(re.findall(r"[^\W_]+", spaced)).casefold()


def as_list(values: Any, argument: str) -> list[str]:
    """Read an argument that is one text or number, or several."""
    if values is None:
        return []
    several = isinstance(values, Iterable) and not isinstance(values, str)
    items = list(values) if several else [values]
    if not all(isinstance(item, str) or hasattr(item, "real") for item in items):
        raise TypeError(f"{option(argument)} must be text or a list of texts, not {quoted(values)}")
    return [unicodedata.normalize("NFC", str(item)).strip() for item in items]


def find_name(wanted: object, names: Sequence[str], argument: str) -> str:
    """Return the name that `wanted` means, or refuse with the nearest one."""
    text = unicodedata.normalize("NFC", str(wanted)).strip()
    for spelling in (text, f"column {text}", f"feature {text}"):
        if spelling in names:
            return spelling
    alike = [name for name in names if name.casefold() == text.casefold()]
    if len(alike) == 1:
        return alike[0]
    folded = {name.casefold(): name for name in names}
    nearest = get_close_matches(text.casefold(), folded, n=1, cutoff=0.5)
    advice = (
        f"did you mean {quoted(folded[nearest[0]])}?" if nearest else f"choose from {named(names)}"
    )
    raise ValueError(f"{option(argument)} names {quoted(text)}, which is not there: {advice}")


def find_names(wanted: list[str], names: Sequence[str], argument: str) -> list[str]:
    """Return the names meant, in the order asked for. A ``*`` stands for any text."""
    found = []
    for text in wanted:
        is_pattern = "*" in text and text not in names
        pattern = re.sub(r"[\[?]", r"[\g<0>]", text)  # brackets hold units, not character sets
        matches = [name for name in names if fnmatchcase(name, pattern)] if is_pattern else []
        found += matches or [find_name(text, names, argument)]
    return list(dict.fromkeys(found))


def choose_table(names: Sequence[str], sheet: str | int | None) -> str:
    """Return the table that `sheet` names or numbers, or else the only one."""
    if sheet is None:
        if len(names) > 1:
            raise ValueError(
                f"the file holds {len(names)} tables, {named(names)}: choose one, as in "
                + hint("sheet", names[0])
            )
        return names[0]
    numbers = {str(number): name for number, name in enumerate(names, 1)}
    if str(sheet) in numbers and str(sheet) not in names:
        return numbers[str(sheet)]
    return find_name(sheet, names, "sheet")
