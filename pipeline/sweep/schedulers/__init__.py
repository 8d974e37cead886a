"""A scheduler says which jobs run next, given the results so far."""
