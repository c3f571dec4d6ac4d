"""The methods that Garcke & Vanck compare theirs with."""
