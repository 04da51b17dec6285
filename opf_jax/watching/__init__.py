"""`opf sweep RUN --watch`: score the saves of a running training, and keep the best.

The lookout sights a save, `copies` takes it out of the run, and the sweep's own job scores the
copy. The history then remembers it, and the report and the events follow from the history.
"""
