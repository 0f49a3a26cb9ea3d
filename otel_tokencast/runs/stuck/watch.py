"""Follow one agent's steps and say whether it is stuck."""

from typing import NamedTuple

from otel_tokencast.config import Sensitivity
from otel_tokencast.steps import LlmCall, ToolCall


class Stuck(NamedTuple):
    kind: str
    reason: str


class StuckWatch:
    def __init__(self, sensitivity: Sensitivity, exempt_tools: frozenset[str]) -> None:
        self.verdict: Stuck | None = None
        self._off = sensitivity == "off"
        self._exempt = exempt_tools
        self._errors = self._repeats = 0
        self._last: tuple[int, int] | None = None

    def call_ended(self, call: LlmCall) -> None:
        if call.user_text is not None:
            self.verdict = self._last = None
            self._errors = self._repeats = 0

    def tool_ended(self, tool: ToolCall, fingerprint: int | None) -> None:
        if self._off or tool.name in self._exempt:
            return
        seen = None if fingerprint is None else (fingerprint, hash(tool.result))
        self._errors = self._errors + 1 if tool.failed else 0
        self._repeats = self._repeats + 1 if seen is not None and seen == self._last else 1
        self._last = seen
        if self._errors >= 4:
            self.verdict = Stuck("error_streak", f"{self._errors} tool calls failed in a row")
        elif self._repeats >= 3:
            self.verdict = Stuck("repeated_call", f"the same tool call was made {self._repeats} times")
        else:
            self.verdict = None
