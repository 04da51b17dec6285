"""The passes over the anchors: fit the functionals, read the truth, score, run the controls."""
