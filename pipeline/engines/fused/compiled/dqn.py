from pipeline.engines.fused.compiled import TINY_OFF_POLICY, load_kernels
from pipeline.engines.fused.off_policy.models import FusedDQN

load_kernels(__name__, FusedDQN, "CartPole-v1", target_update_interval=2, prioritized_replay=True, **TINY_OFF_POLICY)
