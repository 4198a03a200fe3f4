"""Errors that are the user's to fix, and helpers that word them."""

import difflib
from collections.abc import Iterable


class GemmbenchError(Exception):
    """A failure with a message that needs no traceback."""

    exit_status = 1


class InputError(GemmbenchError, ValueError):
    """Bad usage, or a bad file."""

    exit_status = 2


class CompileError(InputError):
    """A compiler refused a provider's source. `output` has its lines, as it printed them."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class NothingMeasuredError(GemmbenchError):
    """The device or the providers could not run anything."""

    exit_status = 3


def in_words(items: Iterable[object], conjunction: str = "or") -> str:
    """As in `16, 32 or 64`."""
    texts = list(map(str, items))
    return f"{', '.join(texts[:-1])} {conjunction} {texts[-1]}" if texts[1:] else "".join(texts)


def unknown(kind: str, value: str, known: Iterable[str]) -> str:
    """Say that `value` is not a known `kind`, with the nearest one and the choices."""
    choices = list(known)
    close = difflib.get_close_matches(value.lower(), choices, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return f"unknown {kind} {value!r}{hint}; choose from: {', '.join(choices) or 'nothing'}"


def one_line(text: str, limit: int = 700) -> str:
    """Fit `text` in one cell. Both ends are kept, since compilers put the cause last."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return text if len(text) <= limit else f"{text[: limit // 2]} ... {text[-limit // 2 :]}"
