"""Losses, tasks and generators from a user's own code, which settings then choose by name.

Files store only the names, so opening one never runs code.
"""

import pickle
import runpy
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, get_args

from octavegan.errors import InputError, require_choice, unknown

Kind = Literal["loss", "task", "generator"]
NEEDED = {
    "loss": ("for_critic", "for_generator"),
    "task": ("classes", "transform"),
    "generator": ("forward",),
}


_registered: dict[tuple[str, str], Any] = {}


def register[T: type](kind: Kind, name: str) -> Callable[[T], T]:
    """Decorates a class. Registering a name again replaces it, as a notebook's cell needs."""
    require_choice("kind of extension", kind, get_args(Kind))
    if not name.replace("-", "_").isidentifier():
        raise InputError(f"Name the {kind} with letters, digits, - and _, unlike {name!r}.")

    def add(own: T) -> T:
        if missing := [member for member in NEEDED[kind] if not hasattr(own, member)]:
            raise InputError(f"The {kind} {name!r} lacks `{missing[0]}`. Add it to the class.")
        _registered[kind, name] = own
        return own

    return add


def find(kind: Kind, name: str, built_in: Iterable[str] = ()) -> Any:
    if (kind, name) in _registered:
        return _registered[kind, name]
    known = [*built_in, *(each for its_kind, each in _registered if its_kind == kind)]
    mistake = unknown(kind, name, known) if known else f"There is no {kind} {name!r}."
    raise InputError(
        f"{mistake} If it is an extension, first import the file that registers it, "
        "or give that as `octavegan --plugin FILE.py COMMAND`."
    )


def run_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give --plugin a Python file.")
    runpy.run_path(str(path))


def any_registered() -> bool:
    return bool(_registered)


def serialize() -> bytes:
    """For the other processes of a run, which cannot import a script's or a notebook's classes."""
    import cloudpickle

    return cloudpickle.dumps(_registered)


def deserialize(package: bytes) -> None:
    _registered.update(pickle.loads(package))
