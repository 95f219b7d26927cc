"""The ways a command ends without having done its job."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The user must change something. The message names the cause and the remedy."""


class TrainingError(RuntimeError):
    """A run that began well could not go on. Its last checkpoint is intact."""


class Divergence(TrainingError):
    """Its values kept ceasing to be finite."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, and the run was saved."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def is_out_of_memory(error: Exception) -> bool:
    """PyTorch has a type for this only on CUDA; elsewhere it is a plain RuntimeError."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with all of a few or the likeliest."""
    choices = list(choices)
    close = get_close_matches(name, choices, n=1) if len(choices) > 4 else []
    remedy = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."
    return InputError(f"There is no {kind} {name!r}. {remedy}")


def require_choice(kind: str, name: str, choices: Collection[str]) -> None:
    if name not in choices:
        raise unknown(kind, name, choices)


def require_range(flag: str, value: float, low: int, high: int) -> None:
    if not low <= value <= high:
        raise InputError(f"{flag} {value} is out of range. Use {low} to {high:,}.")


def first_line(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
