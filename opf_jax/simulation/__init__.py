"""Simulators, and what is done with them: playing episodes and building candidate banks."""
