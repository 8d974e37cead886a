from pipeline.engines.fused.compiled import TINY_OFF_POLICY, load_kernels
from pipeline.engines.fused.off_policy.models import FusedSAC

load_kernels(__name__, FusedSAC, "Pendulum-v1", **TINY_OFF_POLICY)
