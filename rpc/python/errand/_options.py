"""Keyword arguments as the text that the C++ options take."""
from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Mapping
from typing import Any

from . import _core
from ._errors import WrongType, WrongValue, suggest

_STRATEGIES = ("round_robin", "least_loaded", "consistent_hash")
BALANCE_DEFAULTS: Mapping[str, Any] = {
    "strategy": "round_robin",
    "max_attempts": 3,
    "retry_burst": 256,
    "retry_ratio": 0.2,
    "refresh": 30.0,
    "hedge_after": math.inf,
    "eject_after": 1.0,
}


def snake_case(name: str) -> str:
    return re.sub("(?=[A-Z])", "_", name).lower()


@functools.cache
def _names() -> dict[str, str]:
    return {snake_case(name): name for name in _core.default_options()}


def _as_text(name: str, value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if name == "read_environment":
        raise WrongType(f"{name}: expected True or False, got {value!r}")
    if isinstance(value, (int, float)) and name.endswith(("_time", "_timeout", "_delay")):
        return "forever" if value == math.inf else f"{value * 1e9:.0f}ns"
    if isinstance(value, (str, bytes, os.PathLike)):
        return os.fsdecode(value)
    if isinstance(value, int):
        return str(value)
    raise WrongType(f"{name}: expected text or a whole number, got {type(value).__name__}")


def node_options(given: Mapping[str, object]) -> dict[str, str]:
    for name in given:
        if name not in _names():
            raise WrongType(f'there is no option "{name}"{suggest(name, _names())}')
    return {_names()[name]: _as_text(name, value) for name, value in given.items()}


def balance_options(given: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in given.items():
        if name not in BALANCE_DEFAULTS:
            raise WrongType(f'there is no option "{name}"{suggest(name, BALANCE_DEFAULTS)}')
        if name in ("max_attempts", "retry_burst") and not (isinstance(value, int) and 0 <= value < 2**32):
            raise WrongValue(f"{name}: expected a count, got {value!r}")
    options = {**BALANCE_DEFAULTS, **given}
    strategy = options["strategy"]
    if strategy not in _STRATEGIES:
        raise WrongValue(f'there is no strategy "{strategy}"{suggest(str(strategy), _STRATEGIES)}')
    return {**options, "strategy": _STRATEGIES.index(strategy), "retry_ratio": float(options["retry_ratio"])}
