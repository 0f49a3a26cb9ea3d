"""Forecasts of what a run will still cost."""
