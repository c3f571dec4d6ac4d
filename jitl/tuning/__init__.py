"""Grids of settings: the tuner, the vote and `sweep`, for any method."""
