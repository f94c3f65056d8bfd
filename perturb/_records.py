"""Typed records as strict JSON, and back.

A record is a dataclass, whose annotations are its schema. A field whose default is None is left
out while it is None, and a name such as ``class_`` is stored without its underscore.
"""

import math
from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, dataclass_transform, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd

# JSON has no NaN and no infinity, so both are stored as null, which a plain float reads as NaN.
Unbounded = Annotated[float, "null is infinity"]
# A plain data frame is stored as a list of rows.
Columns = Annotated[pd.DataFrame, "stored as lists by column"]


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Record:
    """Each subclass is a frozen dataclass, whose fields are given by keyword unless it says not."""

    def __init_subclass__(cls, kw_only: bool = True) -> None:
        dataclass(frozen=True, kw_only=kw_only)(cls)


def encode(value: Any) -> Any:
    """`value` as the dicts, lists, strings and finite numbers that JSON holds."""
    record: Any = type(value)
    if is_dataclass(value):
        return {
            _key(field): encode(item.to_dict("list") if kind == Columns else item)
            for field, kind in _schema(record)
            if (item := getattr(value, field.name)) is not None or field.default is not None
        }
    if isinstance(value, pd.DataFrame):
        return encode(value.to_dict("records"))
    if isinstance(value, np.ndarray | np.generic | pd.Series):
        return encode(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int | None):
        return value
    raise TypeError(f"results cannot hold a {type(value).__name__}")


def decode(kind: Any, plain: Any, where: str = "results") -> Any:
    """The `kind` that `encode` turned into `plain`. Keys that it does not know are passed over."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return plain
    if origin in (Union, UnionType):
        return decode(_member(arguments, plain), plain, where)
    if kind in (float, Unbounded):
        missing = math.nan if kind is float else math.inf
        return missing if plain is None else float(_checked(plain, int | float, where))
    if kind in (pd.DataFrame, Columns):
        frame = pd.DataFrame(_checked(plain, list | dict, where))
        return frame.astype({name: float for name in frame if frame[name].isna().all()})
    if origin is dict:
        items = _checked(plain, dict, where).items()
        return {key: decode(arguments[1], item, f"{where}.{key}") for key, item in items}
    if origin in (list, tuple):  # the items of a tuple are of one type too
        return origin(decode(arguments[0], item, where) for item in _checked(plain, list, where))
    if is_dataclass(kind):
        return _record(kind, _checked(plain, dict, where), where)
    return kind(plain) if issubclass(kind, Enum) else _checked(plain, kind, where)


def _record(kind: Any, plain: dict[str, Any], where: str) -> Any:
    if missing := _required(kind) - set(plain):
        raise ValueError(f"{where} lacks {', '.join(sorted(missing))}")
    stored = [
        (field.name, _key(field), each) for field, each in _schema(kind) if _key(field) in plain
    ]
    return kind(**{name: decode(each, plain[key], f"{where}.{key}") for name, key, each in stored})


def _member(kinds: tuple[Any, ...], plain: Any) -> Any:
    """The member of a union that `plain` stands for. Records are told apart by their keys."""
    if plain is None and NoneType in kinds:
        return NoneType
    kinds = tuple(kind for kind in kinds if kind is not NoneType)
    if len(kinds) == 1:
        return kinds[0]
    keys = set(plain)
    return max(kinds, key=lambda kind: (_required(kind) <= keys, len(_required(kind) & keys)))


def _checked(plain: Any, kind: Any, where: str) -> Any:
    if not isinstance(plain, kind):
        raise ValueError(f"{where} cannot be {plain!r:.60}")
    return plain


@cache
def _schema(kind: Any) -> list[tuple[Field, Any]]:
    hints = get_type_hints(kind, include_extras=True)
    return [(field, hints[field.name]) for field in fields(kind)]


def _required(kind: Any) -> set[str]:
    return {_key(f) for f in fields(kind) if f.default is MISSING and f.default_factory is MISSING}


def _key(field: Field) -> str:
    return field.name.removesuffix("_")
