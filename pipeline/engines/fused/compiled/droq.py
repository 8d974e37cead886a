from pipeline.engines.fused.compiled import TINY_OFF_POLICY, load_kernels
from pipeline.engines.fused.off_policy.models import FusedDroQ

load_kernels(__name__, FusedDroQ, "Pendulum-v1", **TINY_OFF_POLICY)
