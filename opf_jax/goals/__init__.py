"""Tasks without rewards: problems whose goals come from seeded episodes, and their true costs."""
