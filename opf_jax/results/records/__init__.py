"""Frozen records of what was measured and concluded, and how they are made from arrays."""
