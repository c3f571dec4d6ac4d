"""`TransferRegressor`: its inputs, its members and its report."""
