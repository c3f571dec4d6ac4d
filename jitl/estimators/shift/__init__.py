"""Estimators for covariate shift, where the target rows have no labels."""
