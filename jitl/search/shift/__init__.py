"""The search for methods that see no target labels."""
