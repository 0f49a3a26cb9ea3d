"""A pydantic-ai agent with the shop's tools. It knows nothing of tracing."""

from typing import Any

import shop
from pydantic_ai import Agent, ModelRetry


def get_price(sku: str) -> str:
    """Look up the price of a product."""
    try:
        return shop.get_price(sku)
    except LookupError as error:
        raise ModelRetry(str(error)) from None


def shopper(model: Any = "openai:gpt-4o") -> Agent:
    return Agent(model, name="shopper", tools=[shop.search, get_price, shop.job_status], retries=50)
