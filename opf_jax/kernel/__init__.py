"""Pure functions on arrays, and the types that they share. This room needs only JAX.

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
    L  slots of a plan

An axis of length 1+R holds the value on the data itself, followed by those on the resamples. R′
counts the resamples of all the episodes.
"""
