"""Garcke & Vanck's (2014) experiments: `python -m benchmarks.paper`."""
