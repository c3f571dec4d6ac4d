"""Scores grids of settings over folds: batching, sharding and checkpoints around the core."""
