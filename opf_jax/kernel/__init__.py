"""The method's maths, as functions from arrays to arrays. `scoring.py` puts them in order.

The same functions run in two ways, and the plan's arrays decide which. With a plan on the host, the
loops are Python's, the heavy steps are small compiled programs, and the rest is NumPy. Under `jit`,
the loops are `lax.scan` and everything is traced.

Shapes are written with these letters throughout the package:

    A  entries of an action            M  metrics
    B  start states of a bank          N  anchors, or any other items
    C  checkpoints                     O  observables
    D  entries of a latent             P  principal directions
    E  episodes                        Q  candidates for one start state
    G  episodes that are evaluated     R  resamples
    H  rows of data in the horizon     S  calls of the model's predictor
    J  leading directions, for refits  T  steps of the longest episode
    K  functionals                     U  units of resampling
    L  frame ids of a plan             X  samples of one rollout

An axis of length 1+R holds the value on the data itself, followed by those on the resamples. R′
counts the resamples of all the episodes.
"""
