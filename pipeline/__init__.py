"""Train, evaluate and select reinforcement-learning agents. The names in `__all__` are the public ones."""

from pipeline.api import load_agent, load_sweep, make_vec_env, run
from pipeline.errors import AgentError, InputError, PipelineError, RunError

__all__ = ["AgentError", "InputError", "PipelineError", "RunError", "load_agent", "load_sweep", "make_vec_env", "run"]
