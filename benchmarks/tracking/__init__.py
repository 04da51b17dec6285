"""Which offline metric tracks real return, in sweeps where the training step does not.

`python -m benchmarks.tracking FOLDER` trains, plays and scores, and resumes from that folder.

The test of `play_score` is fixed in advance. It beats `full_f` if the paired difference of their
Spearman correlations, averaged over the tasks, has a 95% interval above 0, and if the difference
on the held-out task is above 0 too. No default may be chosen by looking at that task.
"""
