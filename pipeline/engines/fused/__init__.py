"""SB3's algorithms for small MLPs, with acting and the update compiled by Numba.

`engine` and `cache` are light. `on_policy` and `off_policy` hold the SB3 subclasses and their updates, and `compiled`
loads their kernels. The other modules are what those share.
"""
