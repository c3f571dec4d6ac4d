"""scikit-learn estimators: validation, scaling, default grids and NumPy results around the search."""
