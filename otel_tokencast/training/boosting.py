"""Fitting one LightGBM model, from nothing or on top of another."""

from dataclasses import dataclass, replace
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from otel_tokencast.forecast.trees import one_thread
from otel_tokencast.training.rows import Floats


@dataclass(frozen=True, slots=True)
class Recipe:
    rounds: int
    leaves: int
    rate: float
    objective: str = "quantile"
    alpha: float = 0.5  # the quantile, or where Huber's loss turns from squared to absolute

    def at(self, quantile: float) -> "Recipe":
        return replace(self, objective="quantile", alpha=quantile)


def boost(
    recipe: Recipe, features: NDArray[Any], target: Floats, weights: Floats, base: str | None = None
) -> str:
    """The fitted model's text. With `base`, its trees come first and the new ones correct them."""
    parameters = {
        "objective": recipe.objective,
        "alpha": recipe.alpha,
        "num_leaves": recipe.leaves,
        "learning_rate": recipe.rate,
        "min_data_in_leaf": int(np.clip(len(target) // 30, 5, 100)),
        "feature_fraction": 0.5,
        "max_bin": 63,
        "deterministic": True,
        "force_col_wise": True,
        "verbose": -1,
    }
    with one_thread():
        data = lightgbm.Dataset(features, target, weight=weights / weights.mean())
        start = lightgbm.Booster(model_str=base) if base else None
        text = lightgbm.train(parameters, data, recipe.rounds, init_model=start).model_to_string()
    return _without_statistics(text)


def scores(model: str, features: NDArray[Any]) -> Floats:
    with one_thread():
        return np.asarray(lightgbm.Booster(model_str=model).predict(features, raw_score=True))


def _without_statistics(text: str) -> str:
    """Drop what only describes the training, which is more than half of the text."""
    unused = ("tree_sizes=", "split_gain=", "leaf_weight=", "leaf_count=", "internal_")
    trees = text[: text.index("end of trees")]
    return "".join(line for line in trees.splitlines(True) if not line.startswith(unused)) + "end of trees\n"
