"""Show results to people: in a terminal, as figures and as a page. It reads only their JSON."""
