"""Any world model as an agent, which acts by its policy or plans with its rewards."""
