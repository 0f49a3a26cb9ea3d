"""The parts of a model: what each is fitted to, how its rows weigh, and how its interval is calibrated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from otel_tokencast.training.boosting import Recipe, boost, scores
from otel_tokencast.training.rows import Floats, Table

COVERAGE = 0.9
# A forecast walks every tree of these three, so they have few trees with many leaves.
DIRECT = Recipe(48, 48, 0.8, "huber", 0.17)
_ADAPTIVE = Recipe(40, 40, 0.9, "huber", 0.08)
_ADAPTIVE_END = Recipe(14, 20, 0.45)
_SMALL = Recipe(40, 12, 0.2)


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

    def beyond(self, models: list[str], table: Table) -> Floats:
        """How far outside the models' interval each row is. Rows inside it are below zero."""
        target = self.target(table)
        return np.maximum(
            scores(models[0], table.features) - target, target - scores(models[-1], table.features)
        )

    def margin(self, models: list[str], unseen: Table) -> float:
        return margin_for(self.beyond(models, unseen), _by_run(unseen))


def margin_for(beyond: Floats, weights: Floats) -> float:
    """The widening that makes an interval cover 90% of rows that its models were not fitted on."""
    order = np.argsort(beyond, kind="stable")
    covered = np.cumsum(weights[order])
    return float(beyond[order][np.searchsorted(covered, COVERAGE * covered[-1])])


def _by_run(table: Table) -> Floats:
    return table["weight"] * np.where(table["by_turn"], 0.4, 1.0)


def _by_cost(table: Table) -> Floats:
    """An error in log tokens costs more where more tokens are at stake. Lives still weigh the same."""
    stake, life = (table["size"] * np.exp(table["usual"])) ** 0.75, table["life"].astype(int)
    usual = np.bincount(life, stake * table["weight"])[life] / np.bincount(life, table["weight"])[life]
    weights: Floats = _by_run(table) * stake / usual
    return weights


def _familiar_weights(table: Table) -> Floats:
    # With no history, a reply to the user may end the run or only one turn of it. A source that is recognised
    # goes on as it really did. An agent that resembles none more likely makes one run for each turn.
    disguised, by_turn = table["disguised"] > 0, table["by_turn"] > 0
    weights: Floats = _by_run(table) * np.select([disguised & by_turn, disguised | by_turn], [0.3, 0.1], 1.0)
    return weights


def _left(table: Table) -> Floats:
    return np.log1p(table["left"])


def _quantiles(table: str, recipe: Recipe) -> Part:
    return Part(table, (recipe.at(0.05), recipe, recipe.at(0.95)), lambda rows: rows["target"], _by_run)


PARTS: Mapping[str, Part] = {
    "direct": Part("familiar", (DIRECT,), _left, _familiar_weights),
    "cold": Part("familiar", (_SMALL.at(0.05), _SMALL.at(0.95)), _left, _by_run),
    "adaptive": Part(
        "adaptive",
        (_ADAPTIVE_END.at(0.05), _ADAPTIVE, _ADAPTIVE_END.at(0.95)),
        lambda table: _left(table) / table["usual"],
        _by_cost,
    ),
    "task": _quantiles("task", Recipe(30, 8, 0.15)),
    "input": _quantiles("input", _SMALL),
    "output": _quantiles("output", _SMALL),
}
