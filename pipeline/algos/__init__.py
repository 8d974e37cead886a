"""The algorithms that are ours, and the checks of any algorithm's arguments and spaces."""
