"""Checks a public function's arguments against its annotations, before it does anything."""

import inspect
import reprlib
from collections.abc import Callable, Iterable
from functools import wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from octavegan.errors import InputError

WORDS: dict[type, str] = {NoneType: "None", Iterable: "a list or another iterable"}


def checked[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Items of a collection are left to the function, since looking might use them up."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            kinds = _kinds(signature.parameters[name].annotation)
            bound.arguments[name] = value = _plain(value, kinds)
            if not any(_is_a(value, kind) for kind in kinds):
                wanted = " or ".join(WORDS.get(kind, kind.__name__) for kind in kinds)
                raise InputError(
                    f"`{name}` of {function.__name__}() must be {wanted}, "
                    f"and is {described(value)}."
                )
        return function(*bound.args, **bound.kwargs)

    return call


def described(value: object) -> str:
    if value is None:
        return "None"
    if shape := getattr(value, "shape", None):
        dtype = str(getattr(value, "dtype", "values")).removeprefix("torch.")
        return f"the {type(value).__name__} of {dtype} {list(shape)}"
    return f"the {type(value).__name__} {' '.join(reprlib.repr(value).split())}"


def _plain(value: Any, kinds: list[type]) -> object:
    """Python's own value for a scalar of NumPy or PyTorch, and an integer for such as 1e5."""
    if getattr(value, "shape", None) == () and {int, float, bool, str} & set(kinds):
        value = value.item()
    if int in kinds and float not in kinds and isinstance(value, Real) and value % 1 == 0:
        return int(value)  # type: ignore[call-overload]
    return value


def _kinds(annotation: Any) -> list[type]:
    origin = get_origin(annotation)
    if origin in (Union, UnionType):
        return [kind for part in get_args(annotation) for kind in _kinds(part)]
    if origin is Literal:
        return [type(get_args(annotation)[0])]
    return [object if annotation in (Any, inspect.Parameter.empty) else origin or annotation]


def _is_a(value: object, kind: type) -> bool:
    if isinstance(value, str):  # which is also a collection, but is never meant as one
        return kind in (str, object)
    # An integer serves as a float, 0 and 1 as booleans, and a list as a tuple.
    looser: dict[type, Any] = {float: Real, bool: Integral, tuple: Iterable}
    return isinstance(value, looser.get(kind, kind))
