"""Configs to and from plain data: nested dicts, as TOML, JSON and flags give them."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import AllowInfNan, ConfigDict, TypeAdapter, ValidationError

from rl_ext.envs.term import DEFINED, Missing, Term
from rl_ext.errors import UsageError, require, require_known
from rl_ext.recipes.lookup import find_term

Cfg = TypeVar("Cfg")

NONE = "None"
"""Stands for None in TOML and in flags."""

_LEAVES = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)


def to_data(value: Any, path: str = "") -> Any:
    """Return a config as dicts, lists and scalars. A term gains its `kind`."""
    if isinstance(value, Missing):
        return dict(value.stored)
    if is_dataclass(value):
        data = {field.name: to_data(getattr(value, field.name), f"{path}{field.name}.") for field in fields(value)}
        if not isinstance(value, Term):
            return data
        namesake = DEFINED[value.kind].__module__
        require(
            namesake == value.__module__, f"{namesake} and {value.__module__} both define {value.kind}. Rename one."
        )
        return {"kind": value.kind} | data
    if isinstance(value, Mapping):
        return {str(key): to_data(item, f"{path}{key}.") for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_data(item, path) for item in value]
    require(
        isinstance(value, str | int | float | None),
        f"{path.rstrip('.')} is a {type(value).__name__}, which a run cannot store. "
        "Use numbers, strings and tuples, and make anything else in build().",
    )
    return value


def from_data(kind: type[Cfg], data: Mapping[str, Any]) -> Cfg:
    """Invert `to_data`."""
    return _Merger(stored=True).merged(kind, None, data, "")


def changed(config: Cfg, changes: Mapping[str, Any]) -> Cfg:
    """Return `config` with `changes`, which nest as in TOML. In a dict of terms, None drops one."""
    return _Merger(stored=False).merged(type(config), config, changes, "")


def flattened(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted path and its value."""
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def nested(changes: Mapping[str, Any], path: str, value: Any) -> dict[str, Any]:
    """Return `changes` with `value` at a dotted path."""
    key, _, rest = path.partition(".")
    if not rest:
        return {**changes, key: value}
    inner = changes.get(key, {})
    require(isinstance(inner, Mapping), f"{key} is given both whole and by its part {rest}. Give only one of the two.")
    return {**changes, key: nested(inner, rest, value)}


def differences(before: Mapping[str, Any], after: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Return a phrase for each setting in which two configs, as data, differ."""
    phrases = []
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if isinstance(old, Mapping) and isinstance(new, Mapping) and old.get("kind") == new.get("kind"):
            phrases += differences(old, new, f"{prefix}{key}.")
        elif old != new:
            old, new = (v.get("kind", "set") if isinstance(v, Mapping) else v for v in (old, new))
            phrases.append(f"{prefix}{key} {old} -> {new}")
    return phrases


class _Merger:
    """`stored` data may name terms that are not defined here. A user's change may not."""

    def __init__(self, stored: bool) -> None:
        self._stored = stored

    def merged(self, annotation: Any, current: Any, change: Any, path: str) -> Any:
        """`path` is dotted, and names the setting in errors."""
        options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
        if _is_none(change) and NoneType in options:
            return None
        options = tuple(option for option in options if option is not NoneType)
        kind = options[0] if len(options) == 1 else annotation
        if is_dataclass(kind) and isinstance(kind, type):
            return self._config(kind, current, change, path)
        if get_origin(kind) is dict and is_dataclass(get_args(kind)[1]):
            return self._table(get_args(kind)[1], current or {}, change, path)
        if isinstance(current, Mapping) and isinstance(change, Mapping):
            change = {**current, **change}
        return _leaf(kind, change, path)

    def _table(self, kind: type, current: Mapping[str, Any], changes: Any, path: str) -> dict[str, Any]:
        require(isinstance(changes, Mapping), f"{path} takes entries by name, such as {path}.NAME, not {changes!r}.")
        table = dict(current)
        for typed, change in changes.items():
            name = _as_known(typed, table)
            is_new = is_dataclass(change) or (isinstance(change, Mapping) and not issubclass(kind, Term))
            if not (is_new or (isinstance(change, Mapping) and "kind" in change)):
                require_known(name, table, f"entry of {path} called")
            if _is_none(change):
                del table[name]
            else:
                table[name] = self._config(kind, table.get(name), change, f"{path}.{name}")
        return table

    def _config(self, kind: Any, current: Any, change: Any, path: str) -> Any:
        if isinstance(change, Missing):
            return change
        if is_dataclass(change):
            require(isinstance(change, kind), f"{path} takes a {kind.__name__}, not a {type(change).__name__}.")
            # Its fields are checked and normalised, as if they had come from a file.
            return self._built(type(change), None, {f.name: getattr(change, f.name) for f in fields(change)}, path)
        require(isinstance(change, Mapping), f"{path} takes settings by name, such as {path}.NAME, not {change!r}.")
        if issubclass(kind, Term) and "kind" in change:
            found = find_term(str(change["kind"]))
            if found is None or found is Missing:
                missing = Missing(stored=dict(change))
                if not self._stored and missing.stored["kind"].startswith("rl_ext:"):
                    require_known(change["kind"], [k for k, v in DEFINED.items() if issubclass(v, kind)], kind.role)
                require(self._stored, f"{path}: {missing.advice()}")
                return missing
            require(issubclass(found, kind), f"{path} takes a {kind.role}, and {found.kind} is a {found.role}.")
            settings = {name: value for name, value in change.items() if name != "kind"}
            try:
                return self._built(found, current if type(current) is found else None, settings, path)
            except UsageError as error:
                if not self._stored:
                    raise
                return Missing(stored=dict(change), misfit=str(error))
        if isinstance(current, Missing):
            raise UsageError(f"{path}: {current.advice()}")
        return self._built(kind if current is None else type(current), current, change, path)

    def _built(self, kind: Any, current: Any, changes: Mapping[str, Any], path: str) -> Any:
        annotations = _annotations(kind)
        prefix = f"{path}." if path else ""
        values = {} if current is None else {name: getattr(current, name) for name in annotations}
        defaults = {field.name: field.default for field in fields(kind)}
        if issubclass(kind, Term) and current is None:  # A default that cannot be read back must be refused now.
            changes = {name: value for name, value in defaults.items() if value is not MISSING} | dict(changes)
        for typed, change in changes.items():
            name = _as_known(typed, annotations)
            require_known(prefix + name, [prefix + known for known in annotations], "setting")
            annotation = _as_meant(annotations[name], defaults.get(name, MISSING), kind)
            values[name] = self.merged(annotation, values.get(name), change, prefix + name)
        for field in fields(kind):
            has_default = field.default is not MISSING or field.default_factory is not MISSING
            require(has_default or field.name in values, f"{prefix}{field.name} is missing. Give it a value.")
        try:
            return kind(**values)
        except UsageError as error:
            raise UsageError(f"{path}: {error}" if path else str(error)) from None


@cache
def _annotations(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind)}


@cache
def _adapter(annotation: Any) -> TypeAdapter:
    return TypeAdapter(annotation, config=_LEAVES)


def _leaf(annotation: Any, value: Any, path: str) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    is_sequence = (get_origin(annotation) or annotation) in (tuple, list)
    if is_sequence and not isinstance(value, tuple | list):
        value = [value]
    if is_sequence:
        value = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in value]
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    require(not isinstance(value, bool) or annotation not in (int, float), f"{path} needs a number.")
    try:
        return _adapter(annotation).validate_python(value)
    except ValidationError as error:
        raise UsageError(f"{path} cannot be {value!r}. {error.errors()[0]['msg']}.") from None


def _is_none(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value == NONE)


def _as_known(name: str, known: Mapping[str, Any]) -> str:
    """A flag spells a name with hyphens."""
    spelt = name.replace("-", "_")
    return spelt if spelt in known and name not in known else name


def _as_meant(annotation: Any, default: Any, owner: type) -> Any:
    """Return the type of a field of a user's term, whose default may say more than its annotation."""
    if not issubclass(owner, Term) or owner.kind.startswith("rl_ext:"):
        return annotation
    if annotation is tuple and default is not MISSING and default and all(isinstance(x, int | float) for x in default):
        return tuple[int | float, ...]
    if annotation is float and isinstance(default, float) and math.isinf(default):
        return Annotated[float, AllowInfNan()]
    return annotation | None if default is None else annotation
