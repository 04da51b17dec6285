"""Numerical tools that know nothing about world models: chunked loops, moments, PCA, probes."""
