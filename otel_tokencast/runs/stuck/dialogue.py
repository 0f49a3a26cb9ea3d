"""The rule on conversation: turns that go round without getting anything done."""

from otel_tokencast.runs.stuck import text
from otel_tokencast.runs.stuck.verdict import WINDOW, Limits, Stuck
from otel_tokencast.steps import LlmCall

_RECENT = (1 << WINDOW) - 1
_ONE_SKETCH = (1 << text.SKETCH_BITS) - 1
_REPLY_OVERLAP, _MESSAGE_OVERLAP = 0.6, 0.5
_FEWEST_WORDS = 6  # "Yes, please" and "Anything else?" recur in any conversation
_LONGEST_TYPED = 600  # a longer message brings material, such as a document in a template


class Dialogue:
    """Signs of a stall, a bit for each recent LLM call, and sketches of what was said since any progress."""

    __slots__ = (
        "_after_failure",
        "_asked_again",
        "_complaints",
        "_exchange",
        "_messages",
        "_replies",
        "_said_again",
    )

    def __init__(self) -> None:
        self._said_again = self._asked_again = self._after_failure = self._complaints = 0
        self._replies = self._messages = 0  # two sketches each, side by side
        self._exchange = 0

    def progressed(self) -> None:
        self._replies = self._messages = 0

    def add(self, call: LlmCall, limits: Limits, *, uses_tools: bool, after_failure: bool) -> Stuck | None:
        speaks = not call.requests and (call.finish == "stop" or (call.finish is None and bool(call.reply)))
        reply = (call.reply or "") if speaks else ""
        # Without tools, or with structured replies, similar exchanges are a batch job's normal work.
        conversing = uses_tools and not reply.startswith(("{", "[", "```"))
        message = (call.user_text or "") if conversing else ""
        if len(message) > _LONGEST_TYPED:
            self.progressed()
            message = ""
        complains = bool(message) and text.complains(message)
        asked_again = bool(message) and self._is_asked_again(message) and not complains
        said_again = conversing and bool(reply) and self._is_said_again(reply)
        exchange = hash((call.user_text, reply)) if reply else 0
        said_again |= exchange != 0 and exchange == self._exchange
        self._exchange = exchange

        self._said_again = (self._said_again << 1 | said_again) & _RECENT
        self._asked_again = (self._asked_again << 1 | asked_again) & _RECENT
        self._after_failure = (self._after_failure << 1 | (speaks and after_failure)) & _RECENT
        self._complaints = (self._complaints << 1 | complains) & _RECENT
        # Similar questions alone are no stall: people ask the same thing about one item after another.
        if not (said_again or complains or self._after_failure & 1):
            return None
        signs = {
            "the agent repeated a reply": self._said_again.bit_count(),
            "the user repeated a message": self._asked_again.bit_count(),
            "the user said it is not working": self._complaints.bit_count(),
            "the agent replied straight after a fruitless tool call": self._after_failure.bit_count(),
        }
        if sum(signs.values()) < limits.stalls:
            return None
        seen = ", ".join(f"{sign} ({times}x)" for sign, times in signs.items() if times)
        return Stuck("no_progress", f"within {WINDOW} LLM calls, {seen}")

    def _is_said_again(self, reply: str) -> bool:
        words, earlier = text.sketch(reply), self._replies
        self._replies = _keep(words, earlier)
        return _echoes(words, earlier, _REPLY_OVERLAP)

    def _is_asked_again(self, message: str) -> bool:
        words, earlier = text.sketch(message), self._messages
        self._messages = _keep(words, earlier)
        return _echoes(words, earlier, _MESSAGE_OVERLAP)


def _keep(words: int, earlier: int) -> int:
    return (earlier & _ONE_SKETCH) << text.SKETCH_BITS | words


def _echoes(words: int, earlier: int, least: float) -> bool:
    best = max(text.overlap(words, earlier & _ONE_SKETCH), text.overlap(words, earlier >> text.SKETCH_BITS))
    return words.bit_count() >= _FEWEST_WORDS and best >= least
