"""Why a model fails: what it imagines, held against what really happened.

`measure.py` is the place to start. Besides the kernel's letters, shapes use O for the observables
and P for the values of one, which are many only for an image.
"""
