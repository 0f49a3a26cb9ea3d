"""The stuck verdict: the run is failing now and is not recovering."""

from otel_tokencast.runs.stuck.verdict import Stuck
from otel_tokencast.runs.stuck.watch import StuckWatch

__all__ = ["Stuck", "StuckWatch"]
