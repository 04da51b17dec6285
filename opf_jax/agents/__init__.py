"""Let a world model act: by its policy, or by the general planner."""
