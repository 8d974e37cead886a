"""Maps the names of ours that released resume states have in their pickles to today's names.

`CLASSES` is applied first, and `MODULES` to its result. A key of `MODULES` that ends in a dot covers a whole package.
"""

MODULES = {
    "pipeline.algos.build": "pipeline.learners.build",
    "pipeline.algos.frame_buffer": "pipeline.learners.frame_buffer",
    "pipeline.algos.fused.": "pipeline.engines.fused.",
    "pipeline.algos.fused.dropout_mlp": "pipeline.engines.fused.networks.dropout_mlp",
    "pipeline.algos.fused.mlp": "pipeline.engines.fused.networks.mlp",
    "pipeline.algos.fused.optimiser": "pipeline.engines.fused.networks.optimiser",
    "pipeline.algos.fused.parameters": "pipeline.engines.fused.networks.parameters",
    "pipeline.algos.fused.renorm_mlp": "pipeline.engines.fused.networks.renorm_mlp",
    "pipeline.algos.multi_agent.": "pipeline.learners.multi_agent.",
    "pipeline.algos.policy_learner": "pipeline.learners.policy_learner",
    "pipeline.algos.reset_steps": "pipeline.learners.reset_steps",
    "pipeline.algos.samples": "pipeline.engines.samples",
    "pipeline.algos.torch_engine.": "pipeline.engines.torch.",
    "pipeline.algos.vec_masks": "pipeline.learners.vec_masks",
    "pipeline.envs.agent_spaces": "pipeline.envs.multi_agent.agent_spaces",
    "pipeline.envs.curriculum": "pipeline.envs.vec_env.curriculum",
    "pipeline.envs.dict_style": "pipeline.envs.multi_agent.dict_style",
    "pipeline.envs.env_list": "pipeline.envs.vec_env.env_list",
    "pipeline.envs.episode_statistics": "pipeline.envs.wrappers.episode_statistics",
    "pipeline.envs.group": "pipeline.envs.vec_env.group",
    "pipeline.envs.gym_compatibility": "pipeline.envs.wrappers.gym_compatibility",
    "pipeline.envs.isolated_rng": "pipeline.envs.wrappers.isolated_rng",
    "pipeline.envs.multi_agent": "pipeline.envs.multi_agent.adapter",
    "pipeline.envs.parallel_api": "pipeline.envs.multi_agent.parallel_api",
    "pipeline.envs.subprocess_count": "pipeline.envs.vec_env.subprocess_count",
    "pipeline.envs.vec": "pipeline.envs.vec_env.seeded",
    "pipeline.envs.workers": "pipeline.envs.vec_env.workers",
    "pipeline.envs.working_directory": "pipeline.envs.wrappers.working_directory",
    "pipeline.envs.wrapper_state": "pipeline.envs.wrappers.wrapper_state",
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
