"""The play score: a copy of a checkpoint's planner plays in a simulator fitted to logged episodes.

docs/offline-play.md has the method. In shapes, D is the width of the flat observation, and A that
of an action as the simulator takes it: one-hot if it is discrete, and otherwise within ±1.
"""
