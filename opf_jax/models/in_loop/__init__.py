"""Scoring the time-major arrays of auto-resetting environments, with fixed shapes."""
