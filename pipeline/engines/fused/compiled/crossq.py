from pipeline.engines.fused.compiled import TINY_OFF_POLICY, load_kernels
from pipeline.engines.fused.contrib import FusedCrossQ

load_kernels(__name__, FusedCrossQ, "Pendulum-v1", **TINY_OFF_POLICY)
