"""The JSON values of a text, one at a time: a single document, JSON lines, or objects end to end."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from otel_tokencast.files import console, limits
from otel_tokencast.files.errors import Malformed, excerpt
from otel_tokencast.files.fields import TOO_DEEP

_CHUNK = limits.MIB
# Files joined with `cat` have a byte-order mark at each seam, and some Windows tools end on Ctrl-Z.
_VALUE = re.compile(r"[^ \t\r\n\ufeff\x1a]")
_BETWEEN_VALUES = re.compile(r"\n(?:[}\]]|(?<=[}\]]\n)\n*+[{\[])")
_TOO_LARGE = (
    f"a line or JSON document is over the limit of {limits.DOCUMENT_SIZE // limits.MIB} MiB; "
    "save it as JSON lines, with one request a line"
)
_decode = json.JSONDecoder().raw_decode


class JsonStream:
    """Holds whole lines only. No JSON token spans lines, so an error before their end is a real one."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream
        self._text = ""
        self._at = 0
        self._line = 1  # the line of `_at`
        self.characters_read = 0
        self._read_more()
        self.is_console_output = bool(console.SIGNATURE.search(self._text))

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        """Each value, with the line it starts on."""
        while self._find_value():
            line = self._line
            yield line, self._parse()

    def _find_value(self) -> bool:
        while True:
            found = (console.OPENING if self.is_console_output else _VALUE).search(self._text, self._at)
            stop = found.start() if found else len(self._text)
            if self.is_console_output and (remnant := console.REMNANT.search(self._text, self._at, stop)):
                self._advance(remnant.end())
                raise Malformed("a span's beginning is missing", f"line {self._line}")
            self._advance(stop)
            if found:
                return True
            if not self._read_more():
                return False

    def _parse(self) -> Any:
        if self._text[self._at] not in "{[":
            start = self._text[self._at : self._at + 60].splitlines()[0]
            raise Malformed(f"expected JSON or OTLP protobuf, found {excerpt(start)}", f"line {self._line}")
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if error.pos < len(self._text) or not self._read_more():
                    raise self._explain(error) from None
            except RecursionError:
                raise Malformed(TOO_DEEP, f"line {self._line}") from None
            except ValueError:
                raise Malformed("a number has thousands of digits", f"line {self._line}") from None
            else:
                self._advance(end)
                return value

    def _explain(self, error: json.JSONDecodeError) -> Malformed:
        first_line = self._line
        self._advance(error.pos)
        place = f"line {self._line}, column {error.colno}"
        rest = self._text[error.pos : error.pos + 8]
        at_end = not self._text.endswith("\n") and error.pos + 8 > len(self._text) and rest[-1:] not in "]}"
        if not rest or at_end or error.msg.startswith("Unterminated"):
            return Malformed(f"the file is cut short, inside JSON that starts on line {first_line}", place)
        if rest[0] == "\n" or (error.colno == 1 and self._line == first_line + 1 and rest[0] == "{"):
            return Malformed(f"invalid JSON: what starts on line {first_line} is cut short", place)
        return Malformed(f"invalid JSON: {error.msg.removesuffix(' at')}", place)

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        """Read on to where an unfinished value may end, so one past the limit is refused unparsed."""
        chunks = [self._text[self._at :]]
        size = unfinished = len(chunks[0])
        may_end = not unfinished
        while chunk := self._stream.read(_CHUNK):
            if not chunk.endswith("\n"):
                chunk += self._stream.readline(limits.DOCUMENT_SIZE)
            chunks.append(chunk)
            size += len(chunk)
            if size > limits.DOCUMENT_SIZE:
                lines_before = 0 if unfinished else chunk.count("\n", 0, _CHUNK)
                raise Malformed(_TOO_LARGE, f"line {self._line + lines_before}")
            may_end = may_end or bool(_BETWEEN_VALUES.search(chunk))
            if may_end and size >= min(2 * unfinished, limits.DOCUMENT_SIZE - 2 * _CHUNK):
                break
        if size > unfinished:
            self._text, self._at = "".join(chunks), 0
            self.characters_read += size - unfinished
        return size > unfinished
