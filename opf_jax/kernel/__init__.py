"""Pure functions on arrays, and the types that they share."""
