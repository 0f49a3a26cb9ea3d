"""Scores the forecaster on tasks that it never saw, and prints the tables of docs/model-card.md.

    python benchmarks/forecast_quality.py CORPUS [known] [ablation] [unseen]

A quarter of the tasks is held out. Every score comes from a new tracker and forecaster, fed the held-out runs
in a seeded order, with the corpus's labels removed and its agents renamed.
"""

import dataclasses
import random
import sys
from collections import defaultdict

from otel_tokencast.config import Config
from otel_tokencast.files import read_traces
from otel_tokencast.forecast.live import LiveForecaster
from otel_tokencast.runs.replay import Replay
from otel_tokencast.training.adapting import adapt
from otel_tokencast.training.budgets import budgets_for, replay_budgets
from otel_tokencast.training.bundled import SOURCE, TASK, with_turns
from otel_tokencast.training.episodes import Recorder, task_folds
from otel_tokencast.training.fitting import fit
from otel_tokencast.training.labels import labelled
from otel_tokencast.training.scoring import POINTS, TASK_UPDATE, Baseline, compare, overall, score
from otel_tokencast.training.trials import Watcher, outcome

CONTENT = (
    "gen_ai.input.messages",
    "gen_ai.output.messages",
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.call.result",
)
WARM_UP = 20


def root_of(spans):
    return next(span for span in spans if span.parent_id is None)


def disguised(spans, agent, *, content):
    """The spans as a user's process would have them."""
    plain = []
    for span in spans:
        attributes = {
            key: value
            for key, value in span.attributes.items()
            if not key.startswith("corpus.") and (content or key not in CONTENT)
        }
        name = span.name
        if span.parent_id is None:
            name, attributes["gen_ai.agent.name"] = f"invoke_agent {agent}", agent
        plain.append(dataclasses.replace(span, name=name, attributes=attributes))
    return plain


def by_turn(spans):
    """One trace for each user message."""
    root, turns = root_of(spans), []
    for span in sorted((span for span in spans if span is not root), key=lambda span: span.start):
        if not turns or "gen_ai.input.messages" in span.attributes:
            turns.append([root])
        turns[-1].append(span)
    return turns


class Corpus:
    def __init__(self, path):
        traces, recorder = list(read_traces([path])), Recorder()
        replay = Replay(Config(), recorder, steps=False)
        episodes = labelled(
            (run for spans in traces for run in replay.feed(spans)), recorder.ended, TASK, SOURCE
        )
        folds = task_folds(((episode.source, episode.task) for episode in episodes), 4, 0)
        self.training = [episode for episode in episodes if folds[episode.task]]
        self.held_out, self.warm_up = defaultdict(list), defaultdict(list)
        random.Random(0).shuffle(traces)
        for spans in traces:
            labels = root_of(spans).attributes
            (self.warm_up if folds[labels[TASK]] else self.held_out)[labels[SOURCE]].append(spans)
        self.sources = sorted(self.held_out)
        self.history = [outcome(episode) for episode in self.training]
        self.turn_history = [outcome(episode) for episode in with_turns(self.training) if episode.by_turn]

    def trials(self, model, source, traces=None, *, content=True, learn=True, every_point=False):
        watcher = Watcher(LiveForecaster(model, learn=learn), calls_in_flight=every_point)
        replay = Replay(Config(), watcher, steps=False)
        for spans in self.held_out[source] if traces is None else traces:
            replay.feed(disguised(spans, "an agent", content=content))
        for trial in watcher.ended:
            trial.source = source
        return watcher.ended

    def all_trials(self, model, **options):
        return [trial for source in self.sources for trial in self.trials(model, source, **options)]

    def heading(self, first):
        names = " | ".join(self.sources)
        print(f"\n| {first} | Error ratio | Coverage | Interval score ratio | {names} |")
        print("|---" * (4 + len(self.sources)) + "|")

    def row(self, name, trials, point=TASK_UPDATE, history=None):
        baseline = Baseline(point, history or self.history)
        scores = {source: score(each) for source, each in compare(point, trials, lambda _: baseline).items()}
        mean = overall(list(scores.values()))
        cells = [
            f"{scores[source].error_ratio:.2f} ({scores[source].coverage:.0%})" if source in scores else ""
            for source in self.sources
        ]
        figures = f"{mean.error_ratio:.3f} | {mean.coverage:.1%} | {mean.interval_score_ratio:.2f}"
        print(f"| {name} | {figures} | {' | '.join(cells)} |", flush=True)
        return mean


def known(corpus, model):
    warm = corpus.all_trials(model, every_point=True)
    corpus.heading("After a call")
    corpus.row("With content", warm)
    corpus.row("No content", corpus.all_trials(model, content=False))
    corpus.row("History off", corpus.all_trials(model, learn=False))
    corpus.row("History off, no content", corpus.all_trials(model, learn=False, content=False))
    for name, content in (("One run a turn", True), ("One run a turn, no content", False)):
        trials = []
        for source in sorted({trial.source for trial in corpus.turn_history}):
            turns = [turn for spans in corpus.held_out[source] for turn in by_turn(spans)]
            trials += corpus.trials(model, source, turns, content=content)
        corpus.row(name, trials, history=corpus.turn_history)

    corpus.heading("Point")
    means = {point: corpus.row(point, warm, point) for point in POINTS}
    print(
        "\n| Point | Error | Median's error | Interval score | Median's interval score |\n" + "|---" * 5 + "|"
    )
    for point, mean in means.items():
        tokens = mean.error, mean.baseline_error, mean.interval_score, mean.baseline_interval_score
        print(f"| {point} | {' | '.join(f'{value:,.0f}' for value in tokens)} |")

    budgets = {
        source: budgets_for([sum(trial.costs) for trial in corpus.history if trial.source == source])
        for source in corpus.sources
    }
    print("\n| Floor share | Tokens saved | Points of completion lost |\n|---|---|---|")
    for share in (None, 0.25, 0.5):
        saved, lost = replay_budgets(warm, budgets, share)
        name = f"{model.floor_share:.2f}, as calibrated" if share is None else share
        print(f"| {name} | {saved:.1%} | {100 * lost:.2f} |", flush=True)


def ablation(corpus, model):
    corpus.heading("Method")
    for learn in (False, True):
        for method in ("direct", "composed", "mean", "corrected"):
            trials = corpus.all_trials(dataclasses.replace(model, method=method), learn=learn)
            corpus.row(f"{method}, history {'on' if learn else 'off'}", trials)


def unseen(corpus):
    """Each source in turn is left out of training. Its first runs are of other tasks than those scored."""
    trials = defaultdict(list)
    for source in corpus.sources:
        model = fit(with_turns([episode for episode in corpus.training if episode.source != source]))
        first, scored = corpus.warm_up[source][:WARM_UP], corpus.held_out[source]
        live = corpus.trials(model, source, first + scored)
        trials["Its first 20 runs"] += live[:WARM_UP]
        trials["After 20 runs"] += live[WARM_UP:]
        trials["After 20 runs, no content"] += corpus.trials(model, source, first + scored, content=False)[
            WARM_UP:
        ]
        trials["History off"] += corpus.trials(model, source, learn=False)
        recorder = Recorder()
        replay = Replay(Config(), recorder, steps=False)
        runs = (run for spans in first for run in replay.feed(disguised(spans, "an agent", content=True)))
        trained, _ = adapt(model, labelled(runs, recorder.ended, None, None))
        trials["`train` on 20 runs, history off"] += corpus.trials(trained, source, learn=False)
        print(f"left out {source}", file=sys.stderr)
    corpus.heading("An agent left out of training")
    for name, found in trials.items():
        corpus.row(name, found)


def main(path, *tables):
    corpus, tables = Corpus(path), tables or ("known", "ablation", "unseen")
    print(
        "Held-out runs:", ", ".join(f"{source} {len(corpus.held_out[source])}" for source in corpus.sources)
    )
    if "known" in tables:
        known(corpus, fit(with_turns(corpus.training)))
    if "ablation" in tables:
        ablation(corpus, fit(with_turns(corpus.training), method="corrected"))
    if "unseen" in tables:
        unseen(corpus)


if __name__ == "__main__":
    main(*sys.argv[1:])
