"""The log folders of training codebases: where their files lie, and what they were trained on.

The architectures and the readers share this package, so it imports nothing heavy.
"""
