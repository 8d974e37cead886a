from pipeline.engines.fused.compiled import TINY_OFF_POLICY, load_kernels
from pipeline.engines.fused.off_policy.models import FusedTD3

load_kernels(__name__, FusedTD3, "Pendulum-v1", **TINY_OFF_POLICY)
