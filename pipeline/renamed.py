"""Names of ours that released resume states have in their pickles, each with its name today."""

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
