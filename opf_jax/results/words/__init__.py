"""Results in plain words: the verdict, the flags and the numbers in them."""
