"""A made-up agent that the bundled model never saw: it reads files, files a verdict and signs off."""

import json
import random

from tests.support import saved_traces as saved
from tests.support.tracing import Tracing

SECRET = "xylophone"


def _said(text):
    return json.dumps([{"role": "user", "parts": [{"type": "text", "content": text}]}])


def review(tracing, seed, *, agent="reviewer", model="gpt-4o", files=None, content=True):
    """One run. Returns the tokens of each call."""
    chance = random.Random(seed)
    tools = ["read_file"] * (files or chance.randint(3, 9)) + ["file_verdict", "sign_off", None]
    sent, costs = 40_000, []
    with tracing.agent(agent, ticket=f"T-{seed}"):
        for number, tool in enumerate(tools):
            more = {"gen_ai.response.finish_reasons": ["tool_call" if tool else "stop"]}
            if content and not number:
                more["gen_ai.input.messages"] = _said(f"Review {SECRET} change {seed}")
            arguments = {"path": f"{SECRET}/{number}"}
            asks = [(tool, arguments)] if content and tool else None
            costs.append(sent + (received := chance.randint(40, 80)))
            tracing.chat(sent, received, model=model, asks=asks, **more)
            if tool:
                tracing.tool(tool, *((arguments, SECRET * 50) if content else ()))
            sent += chance.randint(800, 1200)
    return costs


def save_reviews(path, seeds, **options):
    tracing = Tracing(processor=False)
    for seed in seeds:
        review(tracing, seed, **options)
    path.write_text(saved.lines([saved.otlp(tracing.exporter.get_finished_spans())]), encoding="utf-8")
    return str(path)
