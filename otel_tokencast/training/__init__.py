"""Fitting, calibrating and scoring forecasters."""
