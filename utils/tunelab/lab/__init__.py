"""Targets and recording: the one place that joins engine, client and results."""
