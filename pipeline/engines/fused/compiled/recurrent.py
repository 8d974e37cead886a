from pipeline.engines.fused.compiled import load_kernels
from pipeline.engines.fused.on_policy.recurrent import FusedRecurrentPPO

_TINY = {"net_arch": [], "ortho_init": False, "lstm_hidden_size": 1}
load_kernels(__name__, FusedRecurrentPPO, "CartPole-v1", n_steps=2, n_epochs=1, policy_kwargs=_TINY)
