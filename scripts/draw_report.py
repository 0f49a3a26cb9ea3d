"""Redraws the pictures of the report in docs/images/.

    python scripts/draw_report.py

Scripted agents run through the OpenTelemetry SDK and the processor, `otel-tokencast report` reads their
spans, and Chromium photographs the page. Needs `chromium` on PATH; the pictures use the font Inter.
"""

import itertools
import json
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode
from playwright.sync_api import sync_playwright

from otel_tokencast import TokenCastSpanProcessor

IMAGES = Path(__file__).parents[1] / "docs" / "images"
QUIET_CHROMIUM = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


class Agent(NamedTuple):
    name: str
    model: str
    tools: tuple[str, ...]
    flaky_tool: str
    turns: int
    runs: int


SUMMARISER = "gpt-4.1-mini"  # writes every agent's last message
AGENTS = (
    Agent(
        "release-fixer", "claude-sonnet-4-5", ("search_code", "read_file", "edit_file"), "run_tests", 11, 24
    ),
    Agent("support-desk", "gpt-4.1", ("find_order", "read_policy"), "issue_refund", 5, 140),
    Agent("market-research", "gemini-2.5-pro", ("web_search", "take_notes"), "fetch_page", 9, 45),
    Agent("invoice-checker", "gpt-4o", ("read_invoice",), "query_ledger", 3, 110),
)


class Stage:
    """A traced process with a clock of its own."""

    def __init__(self) -> None:
        self.exporter = InMemorySpanExporter()
        provider = TracerProvider()
        provider.add_span_processor(TokenCastSpanProcessor(forecast_every=0))
        provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self._tracer = provider.get_tracer("scripted")
        self.now = 1_780_300_000 * 10**9

    @contextmanager
    def span(self, operation, attributes, seconds=0.0):
        attributes = {"gen_ai.operation.name": operation, **attributes}
        with self._tracer.start_as_current_span(
            operation, attributes=attributes, start_time=self.now, end_on_exit=False
        ) as span:
            yield span
        self.now += int(seconds * 1e9)
        span.end(self.now)
        self.now += 5 * 10**6

    def chat(self, model, sent, finish):
        attributes = {
            "gen_ai.request.model": model,
            "gen_ai.usage.input_tokens": sent,
            "gen_ai.usage.output_tokens": random.randint(90, 420),
            "gen_ai.response.finish_reasons": (finish,),
        }
        with self.span("chat", attributes, random.uniform(1.5, 6)):
            pass

    def tool(self, name, item, fails):
        attributes = {
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.arguments": json.dumps({"item": item}),
            "gen_ai.tool.call.result": "timed out" if fails else f"item {item} is ready",
        }
        with self.span("execute_tool", attributes, random.uniform(0.1, 2.5)) as span:
            if fails:
                span.set_status(StatusCode.ERROR)

    def run(self, agent, turns, failures=0, repeats=0):
        """Useful turns, with the flaky tool failing or being repeated part of the way through."""
        items = itertools.count(1)
        calls = [(random.choice(agent.tools), next(items), False) for _ in range(turns)]
        trouble = [(agent.flaky_tool, 0, True)] * failures + [(agent.flaky_tool, 0, False)] * (1 + repeats)
        calls[turns * 2 // 3 : turns * 2 // 3] = trouble
        sent = random.randint(2500, 4500)
        with self.span("invoke_agent", {"gen_ai.agent.name": agent.name}):
            for call in calls:
                self.chat(agent.model, sent, "tool_call")
                self.tool(*call)
                sent += random.randint(400, 1900)
            self.chat(SUMMARISER, sent, "stop")
        self.now += random.randint(5, 90) * 10**9


def scripted_day() -> bytes:
    random.seed(7)  # the SDK draws its ids from here too
    stage = Stage()
    stage.run(AGENTS[0], turns=11, failures=9)
    for agent in random.sample(AGENTS, sum(a.runs for a in AGENTS), counts=[a.runs for a in AGENTS]):
        trouble = random.choices(
            [{}, {"failures": 1}, {"failures": 5}, {"repeats": 1}, {"repeats": 4}], [70, 14, 5, 8, 3]
        )[0]
        stage.run(agent, random.randint(agent.turns // 2, agent.turns), **trouble)
    return encode_spans(stage.exporter.get_finished_spans()).SerializeToString()


def photograph(page, last_part: str, name: str) -> None:
    """The page from its top to the end of one part."""
    page.wait_for_selector(f"main[aria-busy=false] {last_part}")
    page.mouse.move(0, 0)
    box = page.locator(last_part).bounding_box()
    clip = {"x": 0, "y": 0, "width": page.viewport_size["width"], "height": box["y"] + box["height"] + 13}
    page.screenshot(path=IMAGES / name, clip=clip, full_page=True, animations="disabled")
    print(f"{name}: {(IMAGES / name).stat().st_size / 1000:.0f} KB")


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("chromium is not on PATH")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        traces, report = Path(folder, "traces.pb"), Path(folder, "report.html")
        traces.write_bytes(scripted_day())
        subprocess.run([sys.executable, "-m", "otel_tokencast", "report", traces, "-o", report], check=True)
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM)
        page = browser.new_page(viewport={"width": 1140, "height": 900}, device_scale_factor=1.5)
        page.goto(report.as_uri())
        page.add_style_tag(content=":root { scrollbar-gutter: auto }")
        photograph(page, ".grid", "report-fleet.png")
        page.locator("#runs a").first.click()
        photograph(page, ".card:has(#chart-timeline)", "report.png")


if __name__ == "__main__":
    main()
