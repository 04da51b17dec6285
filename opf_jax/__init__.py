"""Judge world models by their own rollouts: operator-on-F and planning regret."""
