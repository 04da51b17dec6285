"""Show results to people, from their JSON alone: in a terminal, as figures and as a page."""
