"""The driver: plans a sweep, checks it, launches its jobs through Hydra, watches them, and selects."""
