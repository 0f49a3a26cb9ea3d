"""An agent's latest tool calls, as hashes, and the counts that the rules read from them."""

from array import array
from typing import NamedTuple

from otel_tokencast.runs.stuck import text
from otel_tokencast.runs.stuck.verdict import WINDOW
from otel_tokencast.steps import ToolCall

_CALL, _GIST, _RESULT, _MARK, _WIDTH = range(5)
_UNKNOWN = 0
# A short call that fails is usually a probe. A long one is work: a patch, a script, a filled-in order.
_LARGE_ARGUMENTS = 300
# A shorter result that recurs is usually an acknowledgement.
_LONG_RESULT = 200

# A call's mark holds, from the top: a checksum of its tool's name, one of its error, and these flags.
_FAILED, _EMPTY, _LARGE, _SAME_BATCH = 1, 2, 4, 8
_FRUITLESS = _FAILED | _EMPTY
_TOOL_SHIFT, _ERROR_BITS = 28, 0xFFF_FFF0


class Setbacks(NamedTuple):
    """Fruitless attempts in the window that no later success made good. Parallel calls count once."""

    of_call: int  # the newest call, ending the same way
    of_tool: int  # the newest call's tool, since it last got anywhere
    large: int
    varied: int  # with an error unlike the others


class History:
    """A row for each call, newest first, in one flat array: a process holds thousands of these."""

    __slots__ = ("_batch_place", "_batch_size", "_cells", "_in_turn", "fruitless", "period", "stale")

    def __init__(self) -> None:
        self._cells = array("q", [_UNKNOWN]) * (WINDOW * _WIDTH)
        self._batch_size = self._batch_place = 0
        self._in_turn = 0  # rows since the user last spoke
        self.fruitless = 0  # attempts in a row that failed or found nothing
        self.stale = 0  # calls in a row whose result the agent already had
        self.period = 0  # how many calls back the newest one's twin is, or 0

    @property
    def failed(self) -> bool:
        return bool(self._cells[_MARK] & _FAILED)

    @property
    def stale_across_batches(self) -> bool:
        """The repeats began before this batch of parallel calls did."""
        return self.stale > self._batch_place

    def expect(self, requests: int) -> None:
        """Calls that were asked for together are one attempt: the model saw no result between them."""
        self._batch_size, self._batch_place = requests, 0

    def new_turn(self) -> None:
        """Looking something up again for a new question is no repeat. Failures still count."""
        self._in_turn = self.stale = 0

    def add(self, tool: ToolCall, fingerprint: int | None) -> None:
        self._batch_place = self._batch_place + 1 if self._batch_place < self._batch_size else 0
        mark = _mark(tool) | (_SAME_BATCH if self._batch_place > 1 else 0)
        # In a tuple, so that a fingerprint of 0 or an empty result is not taken for unknown.
        call = _UNKNOWN if fingerprint is None else hash((fingerprint,))
        result = _UNKNOWN if tool.result is None else hash((tool.result,))
        gist = call and (text.gist(tool.name, tool.arguments) or call)
        cells = self._cells
        cells[_WIDTH:] = cells[:-_WIDTH]
        cells[_CALL], cells[_GIST], cells[_RESULT], cells[_MARK] = call, gist, result, mark
        self._in_turn += self._in_turn < WINDOW

        self.period, seen = 0, False
        if result in cells[_WIDTH + _RESULT : self._in_turn * _WIDTH : _WIDTH] and not self._has_moved():
            if call in cells[_WIDTH + _CALL :: _WIDTH] or gist in cells[_WIDTH + _GIST :: _WIDTH]:
                self.period = next(filter(self._is_twin, range(1, self._in_turn)), 0) if call else 0
            seen = self.period > 0 or (len(tool.result or "") >= _LONG_RESULT and not mark & _FAILED)
        self.stale = self.stale + 1 if seen else 0
        if not mark & _FRUITLESS:
            self.fruitless = 0
        elif not (self.fruitless and mark & _SAME_BATCH):
            self.fruitless += 1

    def run_of_twins(self) -> tuple[int, bool]:
        """How many calls in a row were twins, and whether their arguments were identical."""
        rows = min(self.stale + 1, WINDOW)
        times = next((row for row in range(1, rows) if not self._is_twin(row)), self.stale + 1)
        return times, len(set(self._column(_CALL)[:times])) == 1

    def setbacks(self) -> Setbacks:
        calls, results, marks = self._column(_CALL), self._column(_RESULT), self._column(_MARK)
        this_tool = marks[0] >> _TOOL_SHIFT
        of_call, of_tool, large, worked = set(), set(), set(), set()
        errors = {}
        tool_moved = False
        batch = 0
        for call, result, mark in zip(calls, results, marks, strict=True):
            same_tool = mark >> _TOOL_SHIFT == this_tool
            if not mark & _FRUITLESS:
                worked.add(call)
                tool_moved |= same_tool
            elif call == _UNKNOWN or call not in worked:
                same_call = call == calls[0] != _UNKNOWN
                if same_call and result == results[0]:
                    of_call.add(batch)
                elif same_call:
                    tool_moved = True  # such as a test run whose failures change
                if same_tool and not tool_moved:
                    of_tool.add(batch)
                if mark & _LARGE:
                    large.add(batch)
                if mark & _ERROR_BITS and not (same_call and batch):
                    errors[mark & _ERROR_BITS] = batch
            batch += not mark & _SAME_BATCH
        return Setbacks(len(of_call), len(of_tool), len(large), len(set(errors.values())))

    def _column(self, column: int) -> "array[int]":
        return self._cells[column::_WIDTH]

    def _has_moved(self) -> bool:
        """The newest call is a poll whose answer just changed, or failed last time and works now."""
        cells, calls = self._cells, self._column(_CALL)
        if calls[0] == _UNKNOWN or calls.count(calls[0]) == 1:
            return False
        last = calls.index(calls[0], 1)
        recovered = cells[last * _WIDTH + _MARK] & _FAILED and not self.failed
        return bool(recovered) or (last == 1 and cells[_WIDTH + _RESULT] != cells[_RESULT])

    def _is_twin(self, row: int) -> bool:
        """Much the same call as the newest, and it ended the same way."""
        cells, at = self._cells, row * _WIDTH
        return (
            cells[at + _RESULT] == cells[_RESULT]
            and (cells[at + _CALL] == cells[_CALL] or cells[at + _GIST] == cells[_GIST])
            and not (cells[at + _MARK] ^ cells[_MARK]) & _FAILED
        )


def _mark(tool: ToolCall) -> int:
    mark, result = text.checksum(tool.name or "") << _TOOL_SHIFT, tool.result
    if tool.failed or (result and text.reports_failure(result)):
        mark |= _FAILED | (_LARGE if len(tool.arguments or "") > _LARGE_ARGUMENTS else 0)
        return mark | (text.error_signature(result) & _ERROR_BITS if result else 0)
    return mark | _EMPTY if result and text.found_nothing(result) else mark
