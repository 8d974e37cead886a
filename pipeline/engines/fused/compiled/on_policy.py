from pipeline.engines.fused.compiled import load_kernels
from pipeline.engines.fused.on_policy.models import FusedA2C

load_kernels(__name__, FusedA2C, "CartPole-v1", n_steps=2, policy_kwargs={"net_arch": [], "ortho_init": False})
