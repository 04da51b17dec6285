"""Throughput against two PyTorch peers, and the calibration of the intervals."""
