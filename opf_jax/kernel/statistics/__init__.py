"""Statistics on plain arrays: the bootstrap, rank correlations, the shortlist and regret."""
