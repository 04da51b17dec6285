"""The log folders of training codebases: where their files lie, and what they were trained on.

The architectures and the readers of episodes and returns share this package, which imports nothing
heavy.
"""
