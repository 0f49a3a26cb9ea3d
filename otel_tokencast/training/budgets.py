"""Budget replay: stopping runs on the forecast, against stopping them at a fixed cap."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from otel_tokencast.training.trials import Trial

_PERCENTILES = range(30, 100, 10)
_MOST_LOST = 0.008  # calibration keeps a little short of one point, as other tasks will differ


class Savings(NamedTuple):
    tokens_saved: float  # as a share of what the fixed cap spends
    completions_lost: float  # as a share of all runs


def budgets_for(totals: Sequence[int]) -> list[float]:
    return [float(budget) for budget in np.percentile(totals, _PERCENTILES)]


def replay_budgets(
    trials: Sequence[Trial], budgets: Mapping[str, Sequence[float]], floor_share: float | None = None
) -> Savings:
    """The mean over each source's budgets, then over sources. `floor_share` raises the model's own.

    The cap stops a run after the call that takes it past the budget. The forecast stops it once spend plus
    the likely floor is past it. A run is complete if it makes its last call and ends within the budget.
    """
    sums: dict[str, list[np.ndarray]] = {}
    for trial in trials:
        if trial.source not in budgets:
            continue
        spent, limits = np.cumsum(trial.costs), np.array(budgets[trial.source])
        floors = [
            0
            if (left := call.remaining) is None
            else left.likely_floor
            if floor_share is None
            else max(left.likely_floor, left.low + floor_share * (left.tokens - left.low))
            for call in trial.calls
        ]
        last = len(spent) - 1
        capped = np.minimum(np.searchsorted(spent, limits, "right"), last)
        stopped = np.minimum(np.searchsorted(np.maximum.accumulate(spent + floors), limits, "right"), last)
        lost = (spent[last] <= limits) & (stopped < last)
        sums.setdefault(trial.source, []).append(np.array([spent[capped], spent[stopped], lost]))
    means = [np.mean(runs, axis=0) for runs in sums.values()]
    return Savings(
        float(np.mean([1 - stopped / capped for capped, stopped, _ in means])),
        float(np.mean([lost for _, _, lost in means])),
    )


def choose_floor_share(trials: Sequence[Trial], budgets: Mapping[str, Sequence[float]]) -> float:
    """The boldest floor that loses under a point of completion on these trials."""
    safe, bold = 0.0, 1.0
    for _ in range(6):
        share = (safe + bold) / 2
        if replay_budgets(trials, budgets, share).completions_lost <= _MOST_LOST:
            safe = share
        else:
            bold = share
    return safe
