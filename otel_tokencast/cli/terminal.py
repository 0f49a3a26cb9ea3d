"""Text on its way to a terminal or a log."""

import io
import os
import sys

import click


def safe(text: object) -> str:
    """Spell out whatever could move the cursor, recolour, reorder or break the line.

    The result is plain text: give it to `echo`, or to rich inside a `Text`, never as markup.
    """
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class BadInput(click.ClickException):
    """One line on stderr, and exit 2."""

    exit_code = 2

    def __init__(self, message: object) -> None:
        super().__init__(safe(message))


def echo(text: str) -> None:
    """Print a result. If the reader has left, as `head` does, the command still reaches its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors != "backslashreplace":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        click.echo(text, color=False if os.environ.get("NO_COLOR") else None)
    except OSError as error:
        _discard(sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise BadInput(f"cannot write to standard output: {error.strerror}") from None


def note(text: str) -> None:
    """Print one line of a hint, a warning or a summary."""
    try:
        click.echo(safe(text), err=True)
    except BrokenPipeError:
        _discard(sys.stderr.fileno())


def _discard(descriptor: int) -> None:
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 10 else f"${amount:.6f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
