"""The log folders of training codebases: where their parts lie, and what they were trained on.

The architectures and the readers of episodes and returns share this. It imports nothing heavy.
"""
