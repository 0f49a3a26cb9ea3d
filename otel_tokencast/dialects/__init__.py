"""Reads spans of any convention: their role, and the step that they record."""
