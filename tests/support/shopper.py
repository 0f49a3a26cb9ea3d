"""A real pydantic-ai agent that reports to a given tracer provider."""

from pydantic_ai import Agent, ModelRetry
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from examples import shop


def get_price(sku: str) -> str:
    try:
        return shop.get_price(sku)
    except LookupError as error:
        raise ModelRetry(str(error)) from None


def shopper(provider, url, *more_tools, name="shopper", content=True, **options):
    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=url, api_key="unused"))
    tools = [shop.search, get_price, shop.job_status, *more_tools]
    agent = Agent(model, name=name, tools=tools, retries=50, **options)
    agent.instrument = InstrumentationSettings(tracer_provider=provider, include_content=content)
    return agent
