"""The release. A change that alters any result must raise it, so that sweeps do not reuse parts."""

__version__ = "0.4.0"
