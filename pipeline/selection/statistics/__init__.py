"""The intervals and tests by which configs are compared."""
