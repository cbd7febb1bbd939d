"""The `outputs` of a `custom_op`, for torch and for JAX: which parameters they are, and how each is made."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

OutputFactory = Callable[[Mapping[str, Any]], Any]
"""Makes an output from the inputs, by their names."""


def require_known(what: str, names: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise TypeError(f"{what} names `{unknown[0]}`, which is not one of {', '.join(known)}")


def output_factories(
    name: str,
    outputs: Mapping[str, str | Callable[..., Any]],
    parameters: Collection[str],
    like: Callable[[Any], Any],
) -> dict[str, OutputFactory]:
    """Verify the `outputs` of the operation `name`. `like` makes one that is given as an input's name."""
    if not outputs:
        raise TypeError(f"`{name}` needs at least one output")
    require_known(f"`outputs` of `{name}`", outputs, parameters)
    inputs = [key for key in parameters if key not in outputs]

    def factory(key: str, how: str | Callable[..., Any]) -> OutputFactory:
        names = [how] if isinstance(how, str) else list(inspect.signature(how).parameters)
        require_known(f"output `{key}` of `{name}`", names, inputs)
        make = like if isinstance(how, str) else how
        return lambda values: make(*(values[each] for each in names))

    return {key: factory(key, how) for key, how in outputs.items()}
