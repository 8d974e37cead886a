"""The algorithms on offer, and how one is built from a job's spec."""
