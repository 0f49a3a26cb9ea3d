"""All the scores of a set of trials, with no other history than the trials themselves."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from otel_tokencast.training.budgets import Savings, budgets_for, replay_budgets
from otel_tokencast.training.episodes import task_folds
from otel_tokencast.training.labels import TooFewRuns
from otel_tokencast.training.scoring import POINTS, TASK_UPDATE, Baseline, Comparison, compare
from otel_tokencast.training.trials import Trial

_FOLDS = 5


@dataclass(frozen=True, slots=True)
class Evaluation:
    comparisons: dict[str, dict[str, Comparison]]  # by point, then source
    savings: Savings
    left_out: int  # trials whose source has no other task to take a baseline from


def evaluate_trials(trials: Sequence[Trial]) -> Evaluation:
    """Each trial's baseline comes from the other four fifths of the tasks."""
    folds = task_folds(((trial.source, trial.task) for trial in trials), _FOLDS, 0)

    def compared(point: str) -> dict[str, Comparison]:
        baselines = [
            Baseline(point, (trial for trial in trials if folds[trial.task] != fold))
            for fold in range(_FOLDS)
        ]
        return compare(point, trials, lambda trial: baselines[folds[trial.task]])

    comparisons = {point: by_source for point in POINTS if (by_source := compared(point))}
    if TASK_UPDATE not in comparisons:
        raise TooFewRuns("the history median needs runs of at least two tasks from one agent")
    totals: dict[str, list[int]] = defaultdict(list)
    for trial in trials:
        totals[trial.source].append(sum(trial.costs))
    budgets = {source: budgets_for(totals[source]) for source in comparisons[TASK_UPDATE]}
    scored = sum(comparison.runs for comparison in comparisons[TASK_UPDATE].values())
    return Evaluation(comparisons, replay_budgets(trials, budgets), len(trials) - scored)
