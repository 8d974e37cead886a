"""Proportional prioritised replay (Schaul et al., 2016).

The priorities are the second half of a sum tree, in the order of the buffer's transitions. Node n is the sum of nodes
2n and 2n + 1, so node 1 is the total. Node 0 is no part of the tree, and holds the highest priority so far.
"""

import math

import numpy as np

from pipeline.engines.fused.jit import Array, Handle, kernel, subroutine
from pipeline.engines.fused.off_policy.minibatch import Minibatch

_LEAST_ERROR = 1e-6  # so that every transition can be drawn again

State = Handle[tuple[Array, Array, Minibatch, np.random.Generator]]  # it begins with the tree and the `reset_steps`


def new_tree(size: int) -> Array:
    tree = np.zeros(2 * size)
    tree[0] = 1
    return tree


@subroutine
def _set(tree: Array, index: int, priority: float) -> None:
    node = len(tree) // 2 + index
    tree[node] = priority
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel
def add(handle: State, position: int) -> None:
    """Gives each env's new transition the highest priority so far. A step that only reset its env gets none."""
    tree, reset_steps, _, _ = handle.value
    for env in range(len(reset_steps)):
        _set(tree, position * len(reset_steps) + env, 0.0 if reset_steps[env] else tree[0])


@kernel
def draw(handle: State, beta: float) -> None:
    """Fills the minibatch's indices, one from each equal share of the total, and its weights, whose largest is 1."""
    tree, _, batch, generator = handle.value
    size, rows, lowest = len(tree) // 2, len(batch.indices), math.inf
    for row in range(rows):
        node, rest = 1, (row + generator.random()) / rows * tree[1]
        while node < size:
            node *= 2
            if rest >= tree[node] and tree[node + 1] > 0:  # rounding must not lead to an empty leaf
                node, rest = node + 1, rest - tree[node]
        batch.indices[row], lowest = node - size, min(lowest, tree[node])
    for row in range(rows):
        batch.weights[row] = (lowest / tree[size + batch.indices[row]]) ** beta


@kernel
def update(handle: State, alpha: float) -> None:
    """Sets the priorities of the minibatch's transitions from their errors."""
    tree, _, batch, _ = handle.value
    for row in range(len(batch.indices)):
        if math.isfinite(batch.errors[row]):  # or the network has diverged, which the next checkpoint reports
            priority = (abs(batch.errors[row]) + _LEAST_ERROR) ** alpha
            _set(tree, batch.indices[row], priority)
            tree[0] = max(tree[0], priority)
