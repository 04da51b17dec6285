"""Running checkpoints: on which devices, with which options, and what need not be run again."""
