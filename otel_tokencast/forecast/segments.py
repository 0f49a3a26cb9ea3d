"""Stretches of calls, and the exact way in which their costs join."""

from typing import Any, NamedTuple


class Segment(NamedTuple):
    """A stretch of calls, apart from the input length it starts at. Fields are numbers or arrays of them."""

    calls: Any
    growth: Any  # what the stretch adds to the input of the call after it
    extra: Any  # its cost beyond every call reading the starting input

    @classmethod
    def of(cls, start: Any, calls: Any, cost: Any, end: Any) -> "Segment":
        """The calls that cost `cost` in all, and took the input from `start` to `end`."""
        return cls(calls, end - start, cost - calls * start)

    def cost(self, start: Any) -> Any:
        return self.calls * start + self.extra

    def then(self, later: "Segment") -> "Segment":
        """Both stretches as one. Every later call reads again what this stretch added."""
        return Segment(
            self.calls + later.calls,
            self.growth + later.growth,
            self.extra + later.extra + later.calls * self.growth,
        )
