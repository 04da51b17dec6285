"""Results in plain words: the verdict and the flags."""
