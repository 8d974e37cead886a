from pipeline.algos.fused.compiled import TINY_OFF_POLICY, load_kernels
from pipeline.algos.fused.contrib import FusedCrossQ

load_kernels(__name__, FusedCrossQ, "Pendulum-v1", **TINY_OFF_POLICY)
