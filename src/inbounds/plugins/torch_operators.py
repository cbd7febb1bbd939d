"""Kernels as operators for autograd and `torch.compile`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Optional

import torch
from torch import Tensor

import inbounds as ib
from inbounds.plugins.outputs import output_factories, require_known

_GRAD = "grad_"

Parameters = dict[str, inspect.Parameter]
OutputFactory = Callable[..., Tensor]
# The docs are built with a mock of torch, whose classes have no `|`, and are new at each look-up.
_OPTIONAL_TENSOR = Optional[Tensor]  # noqa: UP045


def custom_op(
    name: str, outputs: Mapping[str, str | OutputFactory], backward: Callable[..., object] | None = None
) -> Callable[[Callable[..., object]], Any]:
    """Define the operator `name`, such as "demo::swish", from a function whose launches fill its outputs.

    `outputs` says which parameters those are. For each it has the name of an input to make it like, or a
    function of some inputs that makes it. The operator takes the other parameters, and returns the outputs.

    `backward` is passed whatever it names: inputs, outputs, `grad_<output>`, and `grad_<input>` to fill.
    """

    def decorate(forward: Callable[..., object]) -> Any:
        parameters = _parameters(forward)
        factories = output_factories(name, outputs, parameters, _empty_like)
        inputs = {key: each for key, each in parameters.items() if key not in outputs}
        gradients = backward and _Backward(name, backward, inputs, list(outputs))
        operator = _define(name, forward, inputs, factories)
        if gradients:
            operator.register_autograd(gradients.compute, setup_context=gradients.save)
        return operator

    return decorate


def _parameters(function: Callable[..., object]) -> Parameters:
    """Return the parameters, annotated for torch. One with no annotation or `ib.Array` is a tensor."""
    found = {}
    for name, each in inspect.signature(function, eval_str=True).parameters.items():
        if each.kind is not each.POSITIONAL_OR_KEYWORD:
            raise TypeError(f"`{each}` of `{function.__name__}` must be a plain positional parameter")
        if each.annotation in (each.empty, Any) or isinstance(each.annotation, type(ib.Array)):
            is_optional = each.default is None or getattr(each.annotation, "optional", False)
            each = each.replace(annotation=_OPTIONAL_TENSOR if is_optional else Tensor)
        found[name] = each
    return found


def _empty_like(tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.shape)


def _schema(parameters: Parameters, results: int, written: list[str]) -> str:
    def prototype() -> None: ...

    returned = None if not results else Tensor if results == 1 else tuple[(Tensor,) * results]  # type: ignore[misc]
    vars(prototype)["__signature__"] = inspect.Signature([*parameters.values()], return_annotation=returned)
    return str(torch.library.infer_schema(prototype, mutates_args=written))


def _define(
    name: str, forward: Callable[..., object], inputs: Parameters, factories: Mapping[str, Any]
) -> Any:
    defaults = {key: each.default for key, each in inputs.items()}  # torch omits trailing default arguments.

    def call(function: Callable[..., object] | None, args: tuple[Any, ...]) -> Any:
        values = defaults | dict(zip(inputs, args, strict=False))
        results = {key: make(values) for key, make in factories.items()}
        if function:
            function(**values, **results)
        return tuple(results.values()) if len(results) > 1 else results.popitem()[1]

    schema = _schema(inputs, len(factories), [])
    operator = torch.library.custom_op(
        name, lambda *args: call(forward, args), mutates_args=(), schema=schema
    )
    operator.register_fake(lambda *args: call(None, args))
    operator.__doc__ = forward.__doc__
    return operator


class _Backward:
    """An operator's backward pass. It is an operator too, as `torch.compile` traces what autograd calls."""

    def __init__(
        self, name: str, backward: Callable[..., object], inputs: Parameters, outputs: list[str]
    ) -> None:
        self.name, self.inputs, self.outputs = name, list(inputs), outputs
        types = {key: each.annotation for key, each in inputs.items()} | dict.fromkeys(outputs, Tensor)
        tensors = [key for key, kind in types.items() if kind in (Tensor, _OPTIONAL_TENSOR)]
        types = {_GRAD + key: types[key] for key in tensors} | types
        self.wanted = list(_parameters(backward))
        require_known(f"`backward` of `{name}`", self.wanted, types)
        self.saved = [key for key in tensors if key in self.wanted]
        self.filled = [key for key in inputs if _GRAD + key in self.wanted]
        if not self.filled or not any(_GRAD + key in self.wanted for key in outputs):
            raise TypeError(f"`backward` of `{name}` must take a `grad_<input>` and a `grad_<output>`")

        def run(*args: Any) -> None:
            backward(*args)

        kind, written = inspect.Parameter.POSITIONAL_OR_KEYWORD, [_GRAD + key for key in self.filled]
        schema = _schema(
            {key: inspect.Parameter(key, kind, annotation=types[key]) for key in self.wanted}, 0, written
        )
        self.operator = torch.library.custom_op(f"{name}_backward", run, mutates_args=written, schema=schema)

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        results = dict(zip(self.outputs, output if isinstance(output, tuple) else [output], strict=True))
        values = dict(zip(self.inputs, inputs, strict=True)) | results
        ctx.mark_non_differentiable(
            *(each for key, each in results.items() if _GRAD + key not in self.wanted)
        )
        ctx.save_for_backward(*(values[key] for key in self.saved))
        ctx.others = {key: each for key, each in values.items() if not isinstance(each, Tensor)}
        ctx.grad_specs = {
            key: (values[key].shape, values[key].dtype, values[key].device)
            for key in self.filled
            if values[key] is not None
        }

    def compute(self, ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(f"`{self.name}` has no second derivative, so `create_graph` cannot be used")
        for key, is_needed in zip(self.inputs, ctx.needs_input_grad, strict=False):
            if is_needed and key not in self.filled:
                lack = f"`backward` of `{self.name}` has no `{_GRAD}{key}`"
                raise RuntimeError(f"`{key}` requires a gradient, but {lack}; add it, or detach `{key}`")
        made = {
            key: torch.empty(shape, dtype=dtype, device=device)
            for key, (shape, dtype, device) in ctx.grad_specs.items()
        }
        gradients = dict.fromkeys(self.inputs) | made | dict(zip(self.outputs, incoming, strict=True))
        values = {_GRAD + key: each for key, each in gradients.items()}
        values |= ctx.others | dict(zip(self.saved, ctx.saved_tensors, strict=True))
        self.operator(*(values[key] for key in self.wanted))
        return tuple(map(made.get, self.inputs))
