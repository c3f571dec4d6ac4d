"""Methods that need no target labels."""
