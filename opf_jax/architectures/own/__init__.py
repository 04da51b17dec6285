"""The models that users bring themselves, through an adapter file or as Python objects."""
