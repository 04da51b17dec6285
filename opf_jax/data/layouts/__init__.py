"""The ways in which tools store episodes. Each reader gives a `Source` of raw episodes."""
