"""`ib.autotune`: a function whose keywords are chosen by timing, once for each kind of call."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from inbounds.language.pickling import Picklable
from inbounds.runtime.cache import store
from inbounds.runtime.launch.kernel import Kernel
from inbounds.runtime.tuning import keys, trials
from inbounds.runtime.tuning.trials import Choice, Trial
from inbounds.support.settings import settings
from inbounds.support.tracebacks import USER_ERRORS, hide_internal_frames


class Tuned(Picklable):
    """A function that `ib.autotune` has decorated. Call it without the keywords that are tuned."""

    def __init__(
        self, function: Callable[..., Any], candidates: list[Choice], key: Callable[..., Hashable] | None
    ) -> None:
        if isinstance(function, Kernel):
            raise TypeError("`ib.autotune` decorates a function that launches kernels, not a kernel itself")
        functools.update_wrapper(self, function)
        self._function, self._candidates, self._key = function, candidates, key
        self._name = getattr(function, "__name__", repr(function))
        self._signature, self._lock = inspect.signature(function), threading.RLock()
        self._by_call: dict[Hashable, Choice] = {}
        self._by_entry: dict[str, Choice] = {}
        for candidate in candidates:
            try:
                self._signature.bind_partial(**candidate)
            except TypeError as error:
                raise TypeError(f"`{self._name}` cannot take the choice {candidate}: {error}") from None
        self.__signature__ = _signature_without(
            function, {name for candidate in candidates for name in candidate}
        )

    def __get__(self, instance: object, owner: type | None = None) -> Tuned | _BoundMethod:
        return self if instance is None else _BoundMethod(self, instance)

    def _state(self) -> dict[str, Any]:
        return {"candidates": self._candidates, "key": self._key, "attributes": vars(self._function)}

    def _restore(self, python: Any, **state: Any) -> None:
        vars(python).update(state["attributes"])
        Tuned.__init__(self, python, state["candidates"], state["key"])

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        try:
            return self._function(*args, **keywords, **self._choose(args, keywords))
        except USER_ERRORS as error:
            hide_internal_frames(error)
            raise

    def tune(self, /, *args: Any, **keywords: Any) -> Choice:
        """Returns the keywords that this call would get, tuning first if needed. The arrays are unchanged."""
        try:  # A decorator would take the place of the caller, which a trial's warning names.
            return dict(self._choose(args, keywords))
        except USER_ERRORS as error:
            hide_internal_frames(error)
            raise

    def trials(self, /, *args: Any, **keywords: Any) -> list[Trial]:
        """Times every candidate again, and remembers nothing. The arrays are unchanged."""
        return trials.run(self._name, self._bound(args, keywords), self._candidates)

    def _choose(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Choice:
        sizes = self._key(*args, **keywords) if self._key else None
        call = keys.call_key(args, keywords, exact=not self._key), sizes
        if (choice := self._by_call.get(call)) is None:
            with self._lock:
                choice = self._by_call[call] = self._find(self._bound(args, keywords), sizes)
        return choice

    def _bound(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> functools.partial[Any]:
        for candidate in self._candidates:
            try:
                self._signature.bind(*args, **keywords, **candidate)
            except TypeError as error:
                if given := self._signature.bind_partial(*args, **keywords).arguments.keys() & candidate:
                    raise TypeError(f"`{self._name}` chooses `{min(given)}` itself; leave it out") from None
                raise TypeError(f"the arguments do not fit `{self._name}`: {error}") from None
        return functools.partial(self._function, *args, **keywords)

    def _find(self, call: functools.partial[Any], sizes: Hashable) -> Choice:
        named = self._signature.bind_partial(*call.args, **call.keywords).arguments
        name = keys.cache_key(self._function, self._candidates, named, sizes, exact=not self._key)
        if name not in self._by_entry:
            entry = store.load(name)
            if entry and type(entry.metadata) is int and 0 <= entry.metadata < len(self._candidates):
                position = entry.metadata
            else:
                position = trials.fastest(self._name, trials.run(self._name, call, self._candidates))
                if not (settings.interpret or settings.detect_races):
                    store.save(name, store.CacheEntry(position))
            self._by_entry[name] = self._candidates[position]
        return self._by_entry[name]

    def __repr__(self) -> str:
        return f"<ib.autotune of {self._name}, with {len(self._candidates)} candidates>"


class _BoundMethod:
    """A tuned method of one object."""

    def __init__(self, tuned: Tuned, instance: object) -> None:
        self._tuned, self._instance = tuned, instance

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self._tuned(self._instance, *args, **keywords)

    def tune(self, /, *args: Any, **keywords: Any) -> Choice:
        return self._tuned.tune(self._instance, *args, **keywords)

    def trials(self, /, *args: Any, **keywords: Any) -> list[Trial]:
        return self._tuned.trials(self._instance, *args, **keywords)


def _signature_without(function: Callable[..., Any], chosen: set[str]) -> inspect.Signature:
    """Returns the signature that callers use. String annotations are evaluated now, as `inspect` will not."""
    signature, kept, follows_chosen = inspect.signature(function), list[inspect.Parameter](), False
    with contextlib.suppress(NameError, AttributeError, TypeError):
        signature = inspect.signature(function, eval_str=True)
    for each in signature.parameters.values():
        if each.name in chosen:
            follows_chosen |= each.kind is each.POSITIONAL_OR_KEYWORD
        elif not follows_chosen or each.kind is each.VAR_KEYWORD:
            kept.append(each)
        elif each.kind is not each.VAR_POSITIONAL:
            kept.append(each.replace(kind=each.KEYWORD_ONLY))
    return signature.replace(parameters=kept)


def autotune(
    candidates: Iterable[Mapping[str, Any]] = ({},),
    /,
    *,
    key: Callable[..., Hashable] | None = None,
    **choices: Iterable[Any],
) -> Callable[[Callable[..., Any]], Tuned]:
    """Decorates a function that launches kernels, so that it gets the keywords with which they run fastest.

    Each of `candidates` is tried with every combination of `choices`. One choice serves all calls whose
    arrays have the same device, dtypes, shapes and strides. `key` is a function of the call's arguments,
    whose value takes the place of the shapes and strides.
    """
    usage = "write `@ib.autotune(threads=(128, 256))`, or give it a list of dicts"
    if not isinstance(candidates, Iterable) or isinstance(candidates, Mapping):
        raise TypeError(f"{usage}, not a `{type(candidates).__name__}`")
    if key is not None and not callable(key):
        raise TypeError("`key` must be a function of the call's arguments, such as `lambda a: len(a)`")
    for name, values in choices.items():
        if not isinstance(values, Iterable) or isinstance(values, str):
            raise TypeError(f"`{name}` must be a sequence of values to try, not {values!r}")
    combined = [
        dict(candidate, **dict(zip(choices, values, strict=True)))
        for candidate, *values in itertools.product(candidates, *choices.values())
    ]
    if not any(combined):
        raise ValueError(f"there is nothing to choose from; {usage}")
    return lambda function: Tuned(function, combined, key)
