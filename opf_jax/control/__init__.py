"""dm_control: collecting episodes, the MPPI planner and candidate banks."""
