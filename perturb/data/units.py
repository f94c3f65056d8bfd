"""Units, and the factors between them."""

import re
import unicodedata
import warnings
from importlib.util import find_spec

from perturb._messages import install_command, quoted
from perturb.data.column import Column
from perturb.data.names import BRACKETS, parse_name

PERCENT = ("%", "pct", "percent", "per cent")
PER_MILLE = ("‰", "permil")
_SHARES = {  # most of which astropy does not know
    **dict.fromkeys([*PERCENT, "wt%", "wt.%", "mass%", "g/100g"], 1e-2),
    **dict.fromkeys([*PER_MILLE, "mg/g", "g/kg"], 1e-3),
    **dict.fromkeys(["ppm", "mg/kg", "ug/g", "ugg-1", "mgkg-1", "g/t"], 1e-6),
    **dict.fromkeys(["ppb", "ug/kg", "ng/g", "ngg-1", "ugkg-1"], 1e-9),
}
_CELSIUS = ("°C", "degC", "deg_C")
_LOGARITHMIC = re.compile(r"(?:AB|ST)?(dex|log(?:10)?|ln|dB|m?mag)(?: ?[(\[].*[)\]])?")
_STEPS = {"log": ("dex", 1.0), "log10": ("dex", 1.0), "mmag": ("mag", 1e-3)}  # scale and step


def clean_unit(unit: str) -> str:
    """A unit without the brackets round it. Marks for no unit give an empty text."""
    unit = unit.strip()
    unit = match[1].strip() if (match := re.fullmatch(BRACKETS, unit)) else unit
    return "" if re.fullmatch(r"[-–—=._ ]*|none|null|n/?a", unit, re.I) else unit


def unit_of(column: Column) -> str:
    """The unit that the format states, or else the one in the column's name."""
    return clean_unit(column.unit) or clean_unit(parse_name(column.name).unit)


def share(unit: str) -> float | None:
    """What fraction one of a unit such as ppm is."""
    return _SHARES.get(_spelling(unit).replace(" ", "").lower())


def conversion(source: str, target: str, *, is_difference: bool = True) -> float | None:
    """The factor from `source` units to `target` units, or None if no factor relates them."""
    source, target = _spelling(source), _spelling(target)
    if is_difference:
        source, target = ("K" if unit in _CELSIUS else unit for unit in (source, target))
    if source.replace(" ", "") == target.replace(" ", ""):
        return 1.0
    if (first := share(source)) and (second := share(target)):
        return first / second
    start, end = (_LOGARITHMIC.fullmatch(unit) for unit in (source, target))
    if start or end:
        # The unit inside a logarithm only shifts it, so it cancels in a difference.
        if not (start and end) or (not is_difference and re.search(r"[(\[]", source + target)):
            return None
        (scale, step), (other, other_step) = (_STEPS.get(m[1], (m[1], 1.0)) for m in (start, end))
        return step / other_step if scale == other else None
    if find_spec("astropy") is None:
        return None
    from astropy.units import Unit, UnitBase, UnitsWarning

    for form in ("generic", "cds"):
        try:
            # These warnings are about discouraged spellings.
            with warnings.catch_warnings(action="ignore", category=UnitsWarning):
                units = Unit(source, format=form), Unit(target, format=form)
            # For any other function unit, `to` converts the value 1, which is no factor.
            if all(isinstance(unit, UnitBase) for unit in units):
                return float(units[0].to(units[1]))
        except (ValueError, TypeError):
            continue
    return None


def _spelling(unit: str) -> str:
    unit = unicodedata.normalize("NFKC", unit).replace("μ", "u").replace("−", "-")
    return "deg" if unit == "°" else unit


def unit_error(first: str, first_unit: str, second: str, second_unit: str) -> ValueError:
    advice = "put both in one unit"
    if find_spec("astropy") is None:
        advice += f", or let astropy convert them: {install_command('astro')}"
    both = f"{first} is in {quoted(first_unit)} but {second} is in {quoted(second_unit)}"
    return ValueError(f"{both}, and no factor is known to convert them: {advice}")
