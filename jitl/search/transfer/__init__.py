"""The fits and the nested validation behind `TransferRegressor`."""
