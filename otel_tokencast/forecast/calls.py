"""Call Start and In-call Update: the tokens of one LLM call that has not ended."""

from dataclasses import dataclass
from math import exp

from otel_tokencast.forecast.context import with_streamed
from otel_tokencast.forecast.facts import MOST_TOKENS
from otel_tokencast.forecast.interface import Estimate
from otel_tokencast.forecast.intervals import Quantiles


def output_scale(likely_output: float, streamed: int) -> float:
    """The model forecasts the log of the output still to come, as a share of this."""
    return likely_output + streamed / 4


@dataclass(slots=True)
class CallInFlight:
    output: Quantiles
    row: bytes
    likely_output: float
    input: tuple[float, ...]  # low, middle and high, all the same once the request is known
    cold: bool

    def estimate(self, output_tokens: int) -> Estimate:
        streamed = min(max(output_tokens, 0), MOST_TOKENS)
        scale = output_scale(self.likely_output, streamed)
        scores = self.output(with_streamed(self.row, self.likely_output, streamed))
        low, tokens, high = (
            round(tokens_in + streamed + max(scale * exp(score) - 1, 0))
            for tokens_in, score in zip(self.input, scores, strict=True)
        )
        return Estimate(tokens, low, high, self.cold)
