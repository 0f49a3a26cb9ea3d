"""Tells when two tool calls are the same, without keeping their arguments."""

import json


def _number(literal: str) -> float | int:
    value = float(literal)
    return int(value) if value.is_integer() else value


_decode = json.JSONDecoder(parse_float=_number, strict=False).decode
_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def fingerprint(name: str | None, arguments: str | None) -> int | None:
    """None where the arguments are unknown, since unknown never equals unknown."""
    if arguments is None:
        return None
    try:
        value = _decode(arguments)
        if isinstance(value, str):
            return fingerprint(
                name, value
            )  # encoded twice, or a lone argument that another stack leaves bare
        return hash((name, _encode(value)))
    except (ValueError, RecursionError):
        text = arguments.strip()
        # Cut by an attribute length limit, so the part that differs may be gone.
        cut = text.startswith(('{"', '["', "[{")) and not text.endswith(("}", "]"))
        return None if cut else hash((name, text))
