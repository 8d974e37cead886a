"""Asynchronous advantage actor-critic (Mnih et al., 2016).

The job's own process is the parameter server, with the shared optimiser. Each worker process plays a rollout on
its own envs with a local network, and leaves the gradient in shared memory. That is applied at once, whatever the
others are doing, and the worker continues from the newest parameters. As one process makes every update, a checkpoint
falls between two of them, and a worker that stops or dies holds no lock and corrupts nothing.
"""

NOT_REPRODUCIBLE = "with several asynchronous workers no run is bit-reproducible"
