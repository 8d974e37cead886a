from pipeline.algos.fused.compiled import TINY_OFF_POLICY, load_kernels
from pipeline.algos.fused.off_policy.models import FusedDroQ

load_kernels(__name__, FusedDroQ, "Pendulum-v1", **TINY_OFF_POLICY)
