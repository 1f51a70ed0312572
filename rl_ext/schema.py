"""Typed configs from plain data, such as a TOML file or a checkpoint's JSON."""

from dataclasses import asdict
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from rl_ext.errors import UsageError

Cfg = TypeVar("Cfg")


class Checked:
    """Base of config dataclasses: a misspelt key or a non-finite number is an error."""

    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)


def parse_config(kind: type[Cfg], data: Any, source: object) -> Cfg:
    """Return `data` as a `kind`. Errors name `source` and each wrong field."""
    try:
        return TypeAdapter(kind).validate_python(data)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise UsageError(f"{source} has a wrong setting. {'; '.join(faults)}") from None


def checked(config: Cfg) -> Cfg:
    """Return a config that was built from flags, after the checks that a stored one gets."""
    return parse_config(type(config), asdict(config), "The command")  # type: ignore[call-overload]
