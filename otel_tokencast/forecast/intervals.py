"""Models that give a value with its 90% interval."""

from collections.abc import Sequence

from otel_tokencast.forecast.trees import Trees


class Quantiles:
    """The 0.05, 0.5 and 0.95 quantiles, widened by a calibrated margin and always in order."""

    def __init__(self, models: Sequence[str], features: int, margin: float) -> None:
        self._trees, self._margin = Trees(models, features, 3), margin

    def __call__(self, row: bytes) -> tuple[float, float, float]:
        low, middle, high = self._trees(row)
        low -= self._margin
        high += self._margin
        return (low if low < middle else middle), middle, (high if high > middle else middle)
