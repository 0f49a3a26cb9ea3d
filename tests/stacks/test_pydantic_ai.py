"""A real pydantic-ai agent, in the shapes that applications give it."""

import asyncio
import functools

import pytest
from pydantic_ai import ApprovalRequired, DeferredToolRequests, UsageLimitExceeded
from pydantic_ai.usage import UsageLimits

from examples import shop
from examples.fake_model import BAD_PRICE, GOOD_PRICE, SEARCH, FakeModel, reply, script
from tests.support.shopper import shopper
from tests.support.stacks import (
    FAILURE_SEEN,
    ONLY_REPEAT_SEEN,
    assert_loopy,
    assert_quiet,
    cancel_in_a_tool,
    having,
    new_provider,
    totals,
)


@pytest.fixture
def provider_and_spans():
    return new_provider()


@pytest.fixture
def tracer(provider):
    return provider.get_tracer("app")


@pytest.fixture
def agent(provider):
    return functools.partial(shopper, provider)


def test_streamed_chat_completions(agent, spans):
    async def stream(url):
        async with agent(url).run_stream(shop.TASK) as result:
            await result.get_output()

    with FakeModel("loopy") as model:
        asyncio.run(stream(model.base_url))
    assert_loopy(spans())


def test_failures_are_seen_without_content(agent, spans):
    with FakeModel("loopy") as model:
        asyncio.run(agent(model.base_url, content=False).run(shop.TASK))
    (final,) = having("run.final", spans())
    assert {name: final.get(name) for name in FAILURE_SEEN} == FAILURE_SEEN


def test_polling_is_a_repeat_but_is_not_stuck(agent, spans):
    with FakeModel("polling") as model:
        asyncio.run(agent(model.base_url).run(shop.TASK))
    assert having("run.final", spans())[0]["first_signal.kind"] == "repeated_call"
    assert not having("alert.stuck", spans())


def test_concurrent_runs_under_one_request(agent, spans, tracer):
    async def request(model):
        with tracer.start_as_current_span("POST /ask"):
            await asyncio.gather(
                *(agent(model.url(name)).run(shop.TASK) for name in ["loopy", "healthy"] * 3)
            )

    with FakeModel(delay=0.01) as model:
        asyncio.run(request(model))
    assert totals(spans()) == [(3780, 3, 2)] * 3 + [(9450, 6, 5)] * 3
    assert sorted(run["tail_waste.tokens"] for run in having("run.final", spans())) == [0] * 3 + [7140] * 3


def test_parallel_sub_agents_that_make_the_same_calls_are_no_repeat(agent, spans):
    async def delegate(topic: str) -> str:
        return (await agent(model.url("healthy"), name="helper").run(topic)).output

    asks = [("delegate", {"topic": topic}) for topic in "abc"]
    with FakeModel(lambda turn, _: reply(turn, text="Done") if turn else reply(turn, *asks)) as model:
        asyncio.run(agent(model.base_url, delegate).run(shop.TASK))
    assert totals(spans()) == [(model.billed_tokens, 2 + 3 * 3, 3 + 3 * 2)]
    assert having("run.final", spans())[0]["run.name"] == "shopper"
    assert_quiet(spans())


def test_one_of_several_parallel_tools_fails(agent, spans):
    asks = (SEARCH, BAD_PRICE, GOOD_PRICE)
    with FakeModel(lambda turn, _: reply(turn, text="Done") if turn else reply(turn, *asks)) as model:
        asyncio.run(agent(model.base_url).run(shop.TASK))
    (final,) = having("run.final", spans())
    assert totals(spans()) == [(2310, 2, 3)]
    assert (final["first_signal.index"], final["tail_waste.tokens"]) == (2, 1260)


def test_a_run_cancelled_in_a_tool_is_closed_and_has_no_failure(agent, spans):
    cancel_in_a_tool(lambda url, wait: agent(url, wait).run(shop.TASK))
    assert totals(spans()) == [(2310, 2, 2)]
    assert_quiet(spans())


def test_a_run_that_hits_the_frameworks_limit(agent, spans):
    with FakeModel("endless") as model, pytest.raises(UsageLimitExceeded):
        asyncio.run(agent(model.base_url).run(shop.TASK, usage_limits=UsageLimits(request_limit=8)))
    assert totals(spans()) == [(model.billed_tokens, 8, 8)]
    assert len(having("alert.stuck_started", spans())) == 1


def test_waiting_for_approval_is_no_failure(agent, spans):
    def buy(sku: str) -> str:
        raise ApprovalRequired

    with FakeModel(script(SEARCH, ("buy", {"sku": "W-1"}), answer="Done")) as model:
        asyncio.run(agent(model.base_url, buy, output_type=[str, DeferredToolRequests]).run(shop.TASK))
    assert totals(spans()) == [(2310, 2, 2)]
    assert_quiet(spans())


def test_structured_output_is_an_answer_and_not_a_tool_call(agent, spans):
    with FakeModel(script(SEARCH, ("final_result", {"response": 4.2}), answer="")) as model:
        assert asyncio.run(agent(model.base_url, output_type=float).run(shop.TASK)).output == 4.2
    assert totals(spans()) == [(2310, 2, 1)]
    assert_quiet(spans())


def test_a_model_that_keeps_sending_invalid_arguments_is_stuck(agent, spans):
    with FakeModel(script(SEARCH, *[("get_price", {"product": "W-1"})] * 4, answer="Sorry")) as model:
        asyncio.run(agent(model.base_url).run(shop.TASK))
    assert_loopy(spans())


def test_a_model_that_keeps_calling_an_unknown_tool_is_stuck(agent, spans):
    with FakeModel(script(SEARCH, *[("price", {"sku": "W-1"})] * 4, answer="Sorry")) as model:
        asyncio.run(agent(model.base_url).run(shop.TASK))
    assert_loopy(spans(), ONLY_REPEAT_SEEN)  # such a call has no span to fail
