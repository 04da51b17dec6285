"""Pure functions on arrays, and the types that they share. This room needs only JAX.

Shapes are written with these letters throughout the package:

    A  entries of an action            M  metrics
    B  start states of a bank          N  anchors, or any other items
    C  checkpoints                     O  observables
    D  entries of a latent             P  principal directions
    E  episodes                        Q  candidates for one start state
    G  episodes that are evaluated     R  resamples
    H  rows of data in the horizon     S  calls of the model's predictor
    K  functionals                     T  steps of the longest episode
    L  slots of a plan                 U  units of resampling

An axis of length 1+R holds the value on the data itself, followed by those on the resamples.
"""
