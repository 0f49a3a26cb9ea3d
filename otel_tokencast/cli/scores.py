"""An evaluation as a table and as JSON."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from otel_tokencast.cli.terminal import echo, safe
from otel_tokencast.training.evaluation import Evaluation
from otel_tokencast.training.scoring import TASK_UPDATE, Score, overall, score

_HEADINGS = ("runs", "error", "baseline", "ratio", "covered", "interval score", "baseline")


def _by_source(evaluation: Evaluation) -> Iterator[tuple[str, dict[str, Score]]]:
    for point, comparisons in evaluation.comparisons.items():
        yield point, {source: score(comparison) for source, comparison in comparisons.items()}


def _table(heading: str, scores: Mapping[str, Score]) -> str:
    columns = (Column(name, justify="right") for name in _HEADINGS)
    table = Table(Column(heading, max_width=40, no_wrap=True), *columns, box=None, pad_edge=False)
    for name, each in scores.items():
        table.add_row(
            Text(safe(name)),
            f"{each.runs:,}",
            f"{each.error:,.0f}",
            f"{each.baseline_error:,.0f}",
            f"{each.error_ratio:.2f}".replace("nan", "-"),
            f"{each.coverage:.0%}",
            f"{each.interval_score:,.0f}",
            f"{each.baseline_interval_score:,.0f}",
        )
    console = Console(width=160, color_system=None)
    with console.capture() as capture:
        console.print(table)
    return capture.get()


def summary(evaluation: Evaluation) -> str:
    after = overall([score(comparison) for comparison in evaluation.comparisons[TASK_UPDATE].values()])
    ratio = f"{after.error_ratio:.2f}" if after.baseline_error else "none (the history median is never wrong)"
    interval = f"{after.interval_score:,.0f} (baseline {after.baseline_interval_score:,.0f})"
    return f"error ratio {ratio}, coverage {after.coverage:.0%}, interval score {interval}"


def print_evaluation(evaluation: Evaluation) -> None:
    points = dict(_by_source(evaluation))
    echo(_table("point", {point: overall(list(scores.values())) for point, scores in points.items()}))
    if len(points[TASK_UPDATE]) > 1:
        echo(_table(f"{TASK_UPDATE} of", points[TASK_UPDATE]))
    echo("Errors and interval scores are in tokens, and lower is better. The baseline is the history median.")
    echo(f"After each call: {summary(evaluation)}.")
    if overall(list(points[TASK_UPDATE].values())).error_ratio >= 1:
        echo("That is no better than the baseline. Record finish reasons and content, or train on more runs.")
    saved, lost = evaluation.savings
    echo(f"Budget replay: {saved:.1%} of tokens saved, {100 * lost:.1f} points of completion lost.")


def evaluation_data(evaluation: Evaluation) -> dict[str, Any]:
    points = {
        point.lower().replace(" ", "_").replace("-", "_"): {
            **overall(list(scores.values()))._asdict(),
            "by_source": {source: each._asdict() for source, each in scores.items()},
        }
        for point, scores in _by_source(evaluation)
    }
    return {**points, "budget_replay": evaluation.savings._asdict()}
