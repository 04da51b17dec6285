"""TD-MPC2 and LeWM as Flax modules."""
