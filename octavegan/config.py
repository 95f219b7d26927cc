"""Typed, frozen settings, and the layers of TOML and dotted names that change them."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, TypeVar, get_args, get_origin

import tomli_w
import webencodings
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    model_validator,
)

from octavegan.errors import InputError, unknown
from octavegan.utils.files import expanded

MAX_SIDE = 4096


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


T = TypeVar("T")
OneOrMore = Annotated[
    tuple[T, ...],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value,)),
]


def between(low: float, high: float, without: float | None = None) -> AfterValidator:
    """A setting's range, which a complaint then names whole. It may be `without` one end."""

    def check(value: float) -> float:
        if not low <= value <= high or value == without:
            excepted = "" if without is None else f", but not {without} itself"
            raise InputError(f"use a value from {low} to {high}{excepted}")
        return value

    return AfterValidator(check)


def parse_size(value: object) -> Size:
    """Accepts 256, "256", "96x64" and (96, 64)."""
    text = "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    match = re.fullmatch(r"\s*(\d+)\s*(?:[x×]\s*(\d+))?\s*(?:px)?\s*", text, re.IGNORECASE)
    if not match:
        raise InputError("write a size as 256 or as 96x64 (width x height)")
    size = Size(int(match[1]), int(match[2] or match[1]))
    if min(size) < 4 or max(size) > MAX_SIDE:
        raise InputError(f"each side must be from 4 to {MAX_SIDE} pixels")
    return size


SizeSetting = Annotated[Size, PlainValidator(parse_size), PlainSerializer(str)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _typed_lists(cls, values: Any) -> Any:
        """Text is split only where the setting is a list, since a path may hold commas too."""
        if not isinstance(values, dict):
            return values
        lists = [
            name for name, field in cls.model_fields.items() if _takes_a_list(field.annotation)
        ]
        return values | {name: split_list(values[name]) for name in lists if name in values}

    def with_overrides(self, changes: Mapping[str, object]) -> Self:
        """A copy with `changes`, keyed by dotted name, checked as a whole."""
        values = flatten(self.model_dump())
        for name in changes:
            if name not in values:
                endings = [known for known in values if known.endswith("." + name.split(".")[-1])]
                raise unknown("setting", name, endings or values)
        paths = {name: os.fspath(v) for name, v in changes.items() if isinstance(v, os.PathLike)}
        return self.parse(nest(values | dict(changes) | paths))

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(_complaint(error, values)) from None

    def to_toml(self) -> str:
        values = flatten(self.model_dump(mode="json", exclude_none=True))  # drops empty tables
        return tomli_w.dumps(nest(values))


def _complaint(error: ValidationError, values: Mapping[str, object]) -> str:
    fault = error.errors()[0]  # the rest often follow from the first
    # Where a table may be of several kinds, pydantic puts the kind into the path.
    kinds = [value for name, value in flatten(values).items() if name.endswith(".kind")]
    name = ".".join(part for part in fault["loc"] if isinstance(part, str) and part not in kinds)
    reason = fault["msg"].removeprefix("Value error, ")
    subject = name if isinstance(fault["input"], dict) else f"{name}={fault['input']!r}"
    return f"{subject}: {reason[0].lower()}{reason[1:]}."


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in table.items():
        dotted = f"{prefix}{name}"
        flat |= flatten(value, f"{dotted}.") if isinstance(value, Mapping) else {dotted: value}
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for dotted, value in flat.items():
        *tables, name = dotted.split(".")
        table = root
        for step in tables:
            table = table.setdefault(step, {})
        table[name] = value
    return root


def read_toml(path: Path) -> dict[str, Any]:
    try:
        # UTF-8, unless a byte-order mark says UTF-16. Any other encoding could only be guessed.
        return tomllib.loads(webencodings.decode(expanded(path).read_bytes(), "utf-8", "strict")[0])
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise InputError(
            f"{path} is not TOML: {error}. Correct it, and save it as UTF-8. "
            "A path with backslashes needs 'single quotes'."
        ) from None


def parse_assignment(text: str) -> tuple[str, object]:
    """Splits `key=value`. The value stays text, for the setting's own type to convert."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"--set {text} has no value. Write --set key=value.")
    return name, _unquoted(value)


def split_list(value: object) -> object:
    """`0,0.9` or `[0, 0.9]` as a list of texts."""
    if isinstance(value, str) and (value.startswith(("[", "(")) or "," in value):
        return [_unquoted(item.strip()) for item in value.strip("[]()").split(",")]
    return value


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] in "\"'" else text


def _takes_a_list(annotation: Any) -> bool:
    is_list = tuple in getattr(get_origin(annotation) or annotation, "__mro__", ())
    return is_list or any(map(_takes_a_list, get_args(annotation)))
