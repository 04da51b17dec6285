"""The release. A change that alters any result must raise it, so that sweeps score again."""

__version__ = "0.6.0"
