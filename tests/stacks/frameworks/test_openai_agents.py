"""The OpenAI Agents SDK under OpenInference, in the shapes that applications give it."""
# ruff: noqa: E402

import asyncio

import pytest

from examples import shop
from examples.fake_model import BAD_PRICE, GOOD_PRICE, SEARCH, FakeModel, reply, script
from tests.support.stacks import (
    FAILURE_SEEN,
    assert_loopy,
    assert_quiet,
    cancel_in_a_tool,
    having,
    needs,
    new_provider,
    totals,
)

needs("agents")

import agents
from openai import AsyncOpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

import otel_tokencast

agents.set_trace_processors([])  # the default one uploads traces to OpenAI


@pytest.fixture
def provider_and_spans():
    provider, spans = new_provider()
    OpenAIAgentsInstrumentor().instrument(tracer_provider=provider)
    yield provider, spans
    OpenAIAgentsInstrumentor().uninstrument()


def agent(url, *more, name="shopper", api=agents.OpenAIResponsesModel, **options):
    tools = [*map(agents.function_tool, (shop.search, shop.get_price)), *more]
    model = api("gpt-4o", AsyncOpenAI(base_url=url, api_key="unused"))
    return agents.Agent(name=name, model=model, tools=tools, **options)


def play(built, stream=False, **options):
    async def run():
        if not stream:
            return await agents.Runner.run(built, shop.TASK, **options)
        result = agents.Runner.run_streamed(built, shop.TASK, **options)
        async for _ in result.stream_events():
            pass
        return result

    return asyncio.run(run())


@pytest.mark.parametrize("stream", [False, True])
def test_chat_completions(spans, stream):
    settings = agents.ModelSettings(include_usage=True)
    with FakeModel("loopy") as model:
        play(agent(model.base_url, api=agents.OpenAIChatCompletionsModel, model_settings=settings), stream)
    # On this API the instrumentor leaves the cache count out, so the cost is that of uncached input.
    assert_loopy(spans(), FAILURE_SEEN | {"run.cost_usd": pytest.approx(0.027)})


@pytest.mark.parametrize("stream", [False, True])
def test_the_client_instrumented_too_counts_each_call_once(provider, spans, stream):
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    try:
        with FakeModel("loopy") as model:
            play(agent(model.base_url), stream)
    finally:
        OpenAIInstrumentor().uninstrument()
    assert_loopy(spans())


def test_concurrent_runs_under_one_request(provider, spans):
    async def request(model):
        with provider.get_tracer("app").start_as_current_span("POST /ask"):
            runs = (agents.Runner.run(agent(model.url(name)), shop.TASK) for name in ["loopy", "healthy"] * 3)
            await asyncio.gather(*runs)

    with FakeModel(delay=0.01) as model:
        asyncio.run(request(model))
    assert totals(spans()) == [(3780, 3, 2)] * 3 + [(9450, 6, 5)] * 3
    assert sorted(run["tail_waste.tokens"] for run in having("run.final", spans())) == [0] * 3 + [7140] * 3


def test_a_handoff_is_one_run(spans):
    with (
        FakeModel(script(("transfer_to_pricer", {}), answer="")) as triage,
        FakeModel(script(SEARCH, GOOD_PRICE, answer="$4.20")) as pricing,
    ):
        play(agent(triage.base_url, name="triage", handoffs=[agent(pricing.base_url, name="pricer")]))
    assert totals(spans()) == [(3780, 3, 2)]
    assert having("run.final", spans())[0]["run.name"] == "triage"
    assert_quiet(spans())


def test_parallel_agents_as_tools_that_make_the_same_calls_are_no_repeat(spans):
    asks = [("delegate", {"input": topic}) for topic in "abc"]
    with FakeModel(lambda turn, _: reply(turn, text="Done") if turn else reply(turn, *asks)) as model:
        helper = agent(model.url("healthy"), name="helper").as_tool("delegate", "Ask a helper.")
        play(agent(model.base_url, helper))
    assert totals(spans()) == [(model.billed_tokens, 2 + 3 * 3, 3 + 3 * 2)]
    assert_quiet(spans())


def test_one_of_several_parallel_tools_fails(spans):
    asks = (SEARCH, BAD_PRICE, GOOD_PRICE)
    with FakeModel(lambda turn, _: reply(turn, text="Done") if turn else reply(turn, *asks)) as model:
        play(agent(model.base_url))
    (final,) = having("run.final", spans())
    assert totals(spans()) == [(2310, 2, 3)]
    assert (final["first_signal.index"], final["tail_waste.tokens"]) == (2, 1260)


def test_a_run_cancelled_in_a_tool_is_closed_and_has_no_failure(spans):
    cancel_in_a_tool(lambda url, wait: agents.Runner.run(agent(url, agents.function_tool(wait)), shop.TASK))
    assert totals(spans()) == [(2310, 2, 2)]
    assert_quiet(spans())


def test_a_run_that_hits_the_frameworks_limit(spans):
    with FakeModel("endless") as model, pytest.raises(agents.MaxTurnsExceeded):
        play(agent(model.base_url), max_turns=8)
    assert totals(spans()) == [(model.billed_tokens, 8, 8)]
    assert len(having("alert.stuck_started", spans())) == 1


def test_a_long_run_keeps_its_usage_at_the_attribute_limit(spans):
    with FakeModel("runaway") as model:
        play(agent(model.base_url), max_turns=50)
    assert any(span.dropped_attributes for span in spans())
    assert totals(spans()) == [(model.billed_tokens, 30, 29)]


def test_without_sensitive_data_different_calls_are_no_repeat(spans):
    asks = [("search", {"query": query}) for query in "abcde"]
    with FakeModel(script(*asks, answer="Done")) as model:
        play(agent(model.base_url), run_config=agents.RunConfig(trace_include_sensitive_data=False))
    assert having("run.final", spans())[0]["run.llm_calls"] == 6
    assert_quiet(spans())


def test_the_guard_works_in_a_hook(spans):
    class Guard(agents.RunHooks):
        async def on_llm_start(self, *_):
            if (run := otel_tokencast.current_run()).should_stop:
                raise RuntimeError(run.stop_kind)

    with FakeModel("endless") as model, pytest.raises(RuntimeError, match="stuck"):
        play(agent(model.base_url), hooks=Guard())
    assert totals(spans()) == [(5460, 4, 4)]
