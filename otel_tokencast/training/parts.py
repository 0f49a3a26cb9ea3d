"""The parts of a model: what each is fitted to, how its rows are weighed, and how its interval is calibrated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from otel_tokencast.training.boosting import Recipe, boost, scores
from otel_tokencast.training.rows import Floats, Table

COVERAGE = 0.9
DIRECT = Recipe(150, 31, 0.25, "huber", 0.2)
_ADAPTIVE = Recipe(150, 24, 0.2, "huber", 0.1)
_BOUND, _SMALL = Recipe(60, 16, 0.15), Recipe(50, 12, 0.15)
POWER = 0.75
SHARE = 0.15


@dataclass(frozen=True, slots=True)
class Part:
    table: str
    recipes: tuple[Recipe, ...]  # with an interval, the first is its low end and the last its high end
    target: Callable[[Table], Floats]
    weights: Callable[[Table], Floats]

    def fit(self, table: Table, tick: Callable[[], None]) -> list[str]:
        models = []
        for recipe in self.recipes:
            weights = self.weights(table) if recipe.objective == "huber" else _by_run(table)
            models.append(boost(recipe, table.features, self.target(table), weights))
            tick()
        return models

    def margin(self, models: list[str], unseen: Table) -> float:
        """The widening that makes the interval cover 90% of rows that the models were not fitted on."""
        target = self.target(unseen)
        low, high = scores(models[0], unseen.features), scores(models[-1], unseen.features)
        beyond = np.maximum(low - target, target - high)
        order = np.argsort(beyond, kind="stable")
        covered = np.cumsum(_by_run(unseen)[order])
        return float(beyond[order][np.searchsorted(covered, COVERAGE * covered[-1])])


def _by_run(table: Table) -> Floats:
    return table["weight"] * np.where(table["by_turn"], 0.4, 1.0)


def _by_cost(table: Table, tokens: Floats) -> Floats:
    """An error in log tokens costs more where more tokens are at stake. Lives still weigh the same."""
    stake, life = tokens**POWER, table["life"].astype(int)
    usual = np.bincount(life, stake * table["weight"])[life] / np.bincount(life, table["weight"])[life]
    weights: Floats = _by_run(table) * stake / usual
    return weights


def _familiar_weights(table: Table) -> Floats:
    # Disguised rows are there for agents that resemble no source. With no history, a chat that has just
    # been answered may be a whole conversation or one turn of it, and conversations cost far more to miss.
    share = np.where(table["disguised"], SHARE, 1.0) * np.where(table["by_turn"], 0.15, 1.0)
    return _by_cost(table, table["size"] ** 0.5) * share


def _adaptive_weights(table: Table) -> Floats:
    return _by_cost(table, table["size"] * np.exp(table["usual"]))


def _left(table: Table) -> Floats:
    return np.log1p(table["left"])


def _quantiles(table: str, recipe: Recipe) -> Part:
    return Part(table, (recipe.at(0.05), recipe, recipe.at(0.95)), lambda rows: rows["target"], _by_run)


PARTS: Mapping[str, Part] = {
    "direct": Part("familiar", (DIRECT,), _left, _familiar_weights),
    "cold": Part("familiar", (_BOUND.at(0.05), _BOUND.at(0.95)), _left, _by_run),
    "adaptive": Part(
        "adaptive",
        (_BOUND.at(0.05), _ADAPTIVE, _BOUND.at(0.95)),
        lambda table: _left(table) / table["usual"],
        _adaptive_weights,
    ),
    "task": _quantiles("task", Recipe(30, 8, 0.15)),
    "input": _quantiles("input", _SMALL),
    "output": _quantiles("output", _SMALL),
}
