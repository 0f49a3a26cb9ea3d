"""The segment identity and the scores, against figures worked by hand."""

import math

import lightgbm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_tokencast.forecast.composition import compose
from otel_tokencast.forecast.interface import Remaining
from otel_tokencast.forecast.segments import Segment
from otel_tokencast.forecast.trees import Trees
from otel_tokencast.training.boosting import Recipe, boost
from otel_tokencast.training.budgets import choose_floor_share, replay_budgets
from otel_tokencast.training.episodes import task_folds
from otel_tokencast.training.scoring import TASK_UPDATE, Baseline, compare, overall, score
from otel_tokencast.training.trials import CallTrial, Trial


@given(st.lists(st.tuples(st.integers(1, 9999), st.integers(0, 999)), min_size=2), st.data())
def test_joined_segments_are_the_segment_of_the_joined_calls(calls, data):
    def segment(first, end):
        return Segment.of(calls[first][0], end - first, sum(map(sum, calls[first:end])), calls[end][0])

    last = len(calls) - 1
    cut = data.draw(st.integers(0, last))
    assert segment(0, cut).then(segment(cut, last)) == segment(0, last)
    assert segment(0, last).cost(calls[0][0]) == sum(map(sum, calls[:last]))


def test_the_suffix_reads_again_what_the_prefix_added():
    # Three calls of 1.2 that take the context to 1.5, then four calls of 1.5 and a tenth.
    composed = compose([3, 0.5, 0.2, 0], [math.log1p(4), math.log1p(0.1)])
    assert math.expm1(composed) == pytest.approx(3 * 1.2 + 4 * 1.65)
    assert compose([0.1, 0.5, 0.2, 1], [math.log1p(4), 0]) == 0


def test_the_fast_call_agrees_with_lightgbms_own():
    rows = np.random.default_rng(0).random((400, 3), np.float32)
    target = rows[:, 0] + 2.0 * rows[:, 1]
    rows[::5, 1] = np.nan
    model = boost(Recipe(10, 8, 0.3), rows, target, np.ones(400))
    trees = Trees([model], 3, 1)
    expected = lightgbm.Booster(model_str=model).predict(rows, num_threads=1)
    assert [trees(row.tobytes())[0] for row in rows] == list(expected)
    assert np.corrcoef(expected, target)[0, 1] > 0.8


def trial(source, costs, forecasts=None):
    """Each forecast is (low, tokens, high), and its floor is its low end."""
    remaining = [Remaining(tokens, low, high, low, None, False) for low, tokens, high in forecasts or ()]
    calls = zip(costs, remaining or [None] * len(costs), strict=True)
    return Trial(source, calls=[CallTrial(cost, 0, remaining=left) for cost, left in calls])


def test_errors_are_averaged_in_a_run_then_over_runs_then_over_sources():
    history = Baseline(TASK_UPDATE, [trial("a", [10, 100]), trial("b", [10, 10])])
    trials = [
        trial("a", [10, 40], [(0, 50, 60), (0, 0, 0)]),  # errors 10 and 0; the median's 60 and 0
        trial("a", [10], [(5, 20, 25)]),  # error 20, 5 below the interval; the median's 100
        trial("b", [10, 30], [(0, 10, 40), (0, 0, 0)]),  # errors 20 and 0, as are the median's
    ]
    a, b = map(score, compare(TASK_UPDATE, trials, lambda _: history).values())
    assert (a.runs, a.error, a.baseline_error, a.coverage) == (2, 12.5, 65, 0.5)
    assert a.interval_score == pytest.approx((60 / 2 + 20 + 20 * 5) / 2)
    assert overall([a, b]).error_ratio == pytest.approx((12.5 / 65 + 1) / 2)
    assert overall([a, b]).coverage == 0.75


def test_budget_replay_counts_tokens_saved_and_completions_lost():
    doomed = trial(
        "a", [40] * 4, [(100, 120, 200), (60, 80, 99), (0, 40, 99), (0, 0, 0)]
    )  # the cap spends 120
    wronged = trial("a", [40, 40], [(70, 90, 99), (0, 0, 0)])
    fine = trial("a", [40, 40], [(40, 80, 99), (0, 0, 0)])
    saved, lost = replay_budgets([doomed, wronged, fine], {"a": [100]})
    assert saved == pytest.approx(1 - (40 + 40 + 80) / (120 + 80 + 80))
    assert lost == pytest.approx(1 / 3)
    assert choose_floor_share([doomed, fine], {"a": [100]}) == 0.5


def test_a_task_has_one_fold_and_each_source_is_spread_over_all():
    tasks = [("small", f"t{number}") for number in range(4)] + [
        ("large", f"t{number}") for number in range(40)
    ]
    folds = task_folds(tasks, 4, 0)
    assert sorted(folds[f"t{number}"] for number in range(4)) == [0, 1, 2, 3]
    assert sorted(folds.values()) == sorted([0, 1, 2, 3] * 10)
    assert task_folds(reversed(tasks), 4, 0) == folds
