"""Maps the names of ours that released resume states have in their pickles to today's names.

`CLASSES` is applied first, and `MODULES` to its result. A key of `MODULES` that ends in a dot covers a whole package.
"""


def _moved(old: str, new: str, *modules: str) -> dict[str, str]:
    """Returns the rows for modules that kept their names as they went from one of our packages to another."""
    return {f"pipeline.{old}.{module}": f"pipeline.{new}.{module}" for module in modules}


MODULES = {
    **_moved("algos", "learners", "build", "frame_buffer", "policy_learner", "reset_steps", "vec_masks"),
    **_moved("algos", "engines", "fused.", "samples"),
    **_moved("algos.fused", "engines.fused.networks", "dropout_mlp", "mlp", "optimiser", "parameters", "renorm_mlp"),
    **_moved("envs", "envs.multi_agent", "agent_spaces", "dict_style", "parallel_api"),
    **_moved("envs", "envs.vec_env", "curriculum", "env_list", "group", "subprocess_count", "workers"),
    **_moved("envs", "envs.wrappers", "episode_statistics", "gym_compatibility", "isolated_rng"),
    **_moved("envs", "envs.wrappers", "working_directory", "wrapper_state"),
    "pipeline.algos.multi_agent.": "pipeline.learners.multi_agent.",
    "pipeline.algos.torch_engine.": "pipeline.engines.torch.",
    "pipeline.envs.multi_agent": "pipeline.envs.multi_agent.adapter",
    "pipeline.envs.vec": "pipeline.envs.vec_env.seeded",
}
CLASSES = {
    "pipeline.algos.fused.models:FusedA2C": "pipeline.algos.fused.on_policy.models:FusedA2C",
    "pipeline.algos.fused.models:FusedPPO": "pipeline.algos.fused.on_policy.models:FusedPPO",
    "pipeline.algos.fused.models:_no_optimiser": "pipeline.algos.fused.base:_no_optimiser",
    "pipeline.algos.fused.network:Network": "types:SimpleNamespace",  # it is made anew from the policy
    "pipeline.agent.preprocessing:Stacker": "pipeline.agent.preprocessing:FrameStacker",
    "pipeline.algos.member:Member": "pipeline.algos.policy_learner:PolicyLearner",
    "pipeline.algos.multi.engine:TorchEngine": "pipeline.algos.multi_agent.actor_critic:TorchActorCritic",
    "pipeline.algos.multi.squad:Squad": "pipeline.algos.multi_agent.policy_group:PolicyGroup",
    "pipeline.algos.multi.squad:_Step": "pipeline.algos.multi_agent.policy_group:_Step",
    "pipeline.algos.multi.team:Team": "pipeline.algos.multi_agent.learner:MultiAgentLearner",
    "pipeline.envs.game:Game": "pipeline.envs.multi_agent:MultiAgentAdapter",
    "pipeline.envs.generators:PrivateGenerators": "pipeline.envs.isolated_rng:IsolatedRNG",
    "pipeline.envs.generators:Probation": "pipeline.envs.isolated_rng:RNGUsage",
    "pipeline.envs.modernise:Modern": "pipeline.envs.gym_compatibility:GymCompatibility",
    "pipeline.envs.modernise:_Foreign": "pipeline.envs.gym_compatibility:_NonGymnasiumEnv",
    "pipeline.envs.parallel:Parallel": "pipeline.envs.parallel_api:ParallelEnvAdapter",
    "pipeline.envs.scorer:Episode": "pipeline.envs.episode_statistics:EpisodeTotals",
    "pipeline.envs.scorer:Scorer": "pipeline.envs.episode_statistics:EpisodeStatistics",
    "pipeline.envs.spaces:Joint": "pipeline.envs.spaces:JointSpace",
    "pipeline.stages.continuation:Position": "pipeline.training.resume_state:LoopState",
    "pipeline.stages.continuation:_padded": "pipeline.training.resume_state:_padded",
}
ATTRIBUTES = {
    "IsolatedRNG": {"_probation": "_usage"},
    "LoopState": {"doubts": "inexact_reasons"},
    "MultiAgentLearner": {"members": "learners", "_squads": "_groups", "_teams": "_policy_agents"},
    "ParallelEnvAdapter": {"roster": "agent_spaces"},
    "PolicyGroup": {"_member": "_learner", "_lanes": "_slots", "_engine": "_actor_critic"},
}


def current_name(module: str, name: str) -> tuple[str, str]:
    """Returns the module and the name under which a pickled class or function is found today."""
    module, _, name = CLASSES.get(f"{module}:{name}", f"{module}:{name}").partition(":")
    if module in MODULES:
        return MODULES[module], name
    package = max((old for old in MODULES if old.endswith(".") and module.startswith(old)), key=len, default=None)
    return MODULES[package] + module.removeprefix(package) if package else module, name
