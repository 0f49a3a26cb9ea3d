"""Which spans make a run."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags

import otel_tokencast
from tests.support.tracing import AGENT, Tracing, chat_attributes, tool_attributes

CHAIN = {"openinference.span.kind": "CHAIN"}


@pytest.fixture(params=[False, True], ids=["typed at start", "typed at end"])
def tracing(request):
    return Tracing(late=request.param)


def totals(tracing):
    return [(final.get("run.name"), final["run.tokens"]) for final in tracing.finals]


def test_a_trace_with_no_step_gets_nothing(tracing):
    with tracing.span("request"), tracing.agent(), tracing.span("query", {"db.system": "sqlite"}):
        with tracing.span("embed", {"gen_ai.operation.name": "embeddings", "gen_ai.usage.input_tokens": 5}):
            pass
    assert tracing.reports == [{}] * 4


def test_two_agents_under_one_request_are_two_runs(tracing):
    with tracing.span("request"):
        for name, tokens in [("first", 100), ("second", 200)]:
            with tracing.agent(name):
                tracing.chat(tokens)
                tracing.tool("search", {"q": 1})
    assert totals(tracing) == [("first", 110), ("second", 210)]
    assert not tracing.values("first_signal.index")
    ids = tracing.values("run.id")
    assert ids == [ids[0]] * 3 + [ids[3]] * 3
    assert ids[0] != ids[3]
    assert tracing.reports[-1] == {}


def test_calls_beside_an_agent_are_the_requests_own_run(tracing):
    with tracing.span("request"):
        tracing.chat(10, asks=[("route", {})])
        with tracing.agent():
            tracing.loopy()
        tracing.chat(20)
    assert totals(tracing) == [("assistant", 9450), (None, 50)]
    assert tracing.finals[0]["first_signal.index"] == 3
    assert "first_signal.index" not in tracing.finals[1]


def test_a_sub_agent_is_part_of_the_run_with_repeats_of_its_own(tracing):
    with tracing.agent():
        tracing.chat(100, asks=[("delegate", {"to": "helper"})])
        with tracing.span("work", tool_attributes("delegate", {"to": "helper"})), tracing.agent("helper"):
            tracing.chat(200)
            tracing.tool("search", {"q": 1})
            tracing.chat(300)
        tracing.tool("search", {"q": 1})
        tracing.chat(400)
    final = tracing.final
    assert (final["run.tokens"], final["run.llm_calls"], final["run.tool_calls"]) == (1040, 4, 3)
    assert "first_signal.index" not in final


def test_an_agent_revealed_last_takes_in_the_runs_below_it():
    tracing = Tracing()
    with tracing.span("unknown so far") as outer:
        for _ in range(200):
            with tracing.agent("helper"):
                tracing.chat()
        outer.set_attributes({**AGENT, "gen_ai.agent.name": "lead"})
    assert totals(tracing)[-1] == ("lead", 200 * 110)


def test_an_agent_that_says_so_just_after_starting_is_known_to_its_steps():
    tracing = Tracing()
    with tracing.span("request"), tracing.span("anything") as agent:
        agent.set_attributes({**AGENT, "gen_ai.agent.name": "planner"})
        tracing.chat()
    assert tracing.values("run.name") == ["planner", "planner"]


def test_with_no_agent_the_run_is_the_outermost_chain(tracing):
    with tracing.span("request", scope="web"):
        for _ in range(2):
            with tracing.span("graph", CHAIN):
                for _ in range(2):
                    with tracing.span("node", CHAIN):
                        tracing.chat()
    assert totals(tracing) == [("graph", 220)] * 2


def test_with_neither_the_run_is_the_outermost_span(tracing):
    with tracing.span("job"):
        for _ in range(2):
            with tracing.span("item"):
                tracing.chat()
    assert totals(tracing) == [(None, 220)]
    assert tracing.reports[-1]["run.final"]


def test_run_marks_each_item_of_a_job(tracing):
    with tracing.span("job"):
        for name in "ab":
            with otel_tokencast.run(name, tracer_provider=tracing.provider):
                tracing.chat()
                with tracing.agent():
                    tracing.chat()
    assert totals(tracing) == [("a", 220), ("b", 220)]


def test_calls_with_no_parent_are_runs_of_one_call(tracing):
    tracing.chat(100)
    tracing.chat(200)
    assert totals(tracing) == [(None, 110), (None, 210)]
    assert tracing.values("step.index") == [0, 0]


@pytest.mark.parametrize("key", ["gen_ai.conversation.id", "session.id"])
def test_calls_with_no_parent_are_joined_by_conversation(tracing, key):
    for conversation in "abab":
        tracing.chat(**{key: conversation})
    assert tracing.values("run.tokens") == [110, 110, 220, 220]
    assert len(set(tracing.values("run.id"))) == 2
    assert not tracing.finals


def test_a_new_user_message_resets_a_joined_runs_signals(tracing):
    def call(last_message, **more):
        tracing.chat(**{"gen_ai.conversation.id": "c", "gen_ai.input.messages": last_message}, **more)

    result = '[{"role": "tool", "content": "nothing"}]'
    call('[{"role": "user", "content": "find it"}]', asks=[("search", {"q": 1})])
    call(result, asks=[("search", {"q": 1})])
    call(result)
    call('[{"role": "user", "content": "again"}]', asks=[("search", {"q": 1})])
    call(result)
    assert [report.get("first_signal.index") for report in tracing.reports] == [None, None, 3, None, None]
    assert tracing.values("tail_waste.tokens") == [0, 0, 110, 0, 0]
    assert tracing.reports[-1]["run.tokens"] == 550


def test_a_remote_parent_starts_a_run_with_its_own_budget():
    tracing = Tracing(budget_tokens=150)
    with tracing.agent("caller") as caller:
        tracing.chat()
        ids = caller.get_span_context()
        remote = NonRecordingSpan(SpanContext(ids.trace_id, ids.span_id, True, TraceFlags(1)))
        with tracing.span("server", context=trace.set_span_in_context(remote)), tracing.agent("callee"):
            tracing.chat()
    assert totals(tracing) == [("callee", 110), ("caller", 110)]
    assert not tracing.values("alert.over_budget")


def test_runs_on_many_threads_keep_apart(tracing):
    def agent(number):
        with tracing.agent(f"agent {number}"):
            for _ in range(5):
                tracing.chat(number)

    with tracing.span("batch"), ThreadPoolExecutor(8) as pool:
        for job in [pool.submit(contextvars.copy_context().run, agent, number) for number in range(1, 41)]:
            job.result()
    assert sorted(totals(tracing)) == sorted((f"agent {n}", 5 * (n + 10)) for n in range(1, 41))


def test_interleaved_tasks_keep_apart(tracing):
    async def agent(number):
        with tracing.agent(f"agent {number}"):
            for turn in range(20):
                tracing.chat(number)
                await asyncio.sleep(0)
                tracing.tool("search", {"q": turn}, failed=(turn == number))

    async def batch():
        with tracing.span("batch"):
            await asyncio.gather(*(agent(number) for number in range(1, 6)))

    asyncio.run(batch())
    assert totals(tracing) == [(f"agent {n}", 20 * (n + 10)) for n in range(1, 6)]
    assert [final["first_signal.index"] for final in tracing.finals] == [3, 5, 7, 9, 11]


def test_a_child_that_outlives_its_run_still_says_what_it_cost():
    tracing = Tracing()
    with tracing.agent() as agent:
        tracing.chat(100)
        outliving = tracing.tracer.start_span("chat", attributes=chat_attributes(200))
    outliving.end()
    with trace.use_span(agent):
        tracing.chat(300)
    assert tracing.final["run.tokens"] == 110
    assert tracing.values("call.tokens") == [110, 210, 310]
    assert tracing.values("run.tokens")[-1] == 630
    assert len(set(tracing.values("run.id"))) == 1


def test_a_child_of_a_long_ended_span_finds_its_run(tracing):
    with tracing.agent():
        launcher = tracing.tool("launch")
        for _ in range(50):
            tracing.chat()
        with trace.use_span(launcher):
            tracing.chat()
    assert tracing.final["run.llm_calls"] == 51


def test_spans_that_started_before_the_processor_was_added_are_counted():
    tracing = Tracing()
    early = Tracing()
    with trace.use_span(early.tracer.start_span("another provider's", Context())):
        tracing.chat()
        tracing.chat()
    assert tracing.values("run.tokens") == [110, 220]
