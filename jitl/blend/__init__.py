"""`TransferRegressor`: its members, their nested validation and the report."""
