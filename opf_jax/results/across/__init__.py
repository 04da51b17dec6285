"""What follows across checkpoints: their ranking, correlations, comparisons and races."""
