"""Tables and logs of known returns, matched to checkpoints by name or by step."""
