"""The tools that the example agents call. `fake_model.py` scripts when they are called."""

import itertools

TASK = "What does a blue widget cost?"
PRICES = {"W-1": "$4.20"}
_polls = itertools.count(1)


def search(query: str) -> str:
    """Find products in the catalogue."""
    return f"Matches for {query}: W-1, W-404"


def get_price(sku: str) -> str:
    """Look up the price of a product."""
    if sku not in PRICES:
        raise LookupError(f"No price for {sku}")
    return PRICES[sku]


def job_status(job_id: str) -> str:
    """Report how far a background job has got."""
    return f"Job {job_id} is running: {next(_polls) * 250} rows exported"
