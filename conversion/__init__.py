"""PyTorch versions of the architectures, which conversions are held against."""
