"""Results as JSON, and the files in a sweep's folder."""
