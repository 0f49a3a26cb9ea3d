"""Rebuilds runs from spans. Nothing here knows of the OpenTelemetry SDK."""
