"""A3C's worker processes, and the parameters that they share."""
