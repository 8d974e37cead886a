"""What a network computes besides its action: the actions' probabilities and values, and the state's value."""

from typing import Any

import torch
from stable_baselines3.common.distributions import BernoulliDistribution
from stable_baselines3.common.policies import BaseModel

from pipeline.agent.mixed_actions import FORBIDDEN
from pipeline.envs.actions import choices
from pipeline.errors import AgentError
from pipeline.spec import JobSpec

ESTIMATES = ("action_probabilities", "action_values", "value")
Memory = tuple[torch.Tensor, ...]  # an LSTM's hidden and cell states


def actor_latent(network: Any, observation: Any, memory: Memory) -> tuple[torch.Tensor, Memory]:
    """Returns the last hidden layer of an on-policy actor, and its memory afterwards."""
    features = BaseModel.extract_features(network, observation, network.pi_features_extractor)
    if memory:
        steps, memory = network.lstm_actor(features.unsqueeze(0), memory)
        features = steps[0]
    return network.mlp_extractor.forward_actor(features), memory


def estimate(name: str, network: Any, observation: Any, masks: torch.Tensor | None, memory: Memory) -> torch.Tensor:
    """Returns one of `ESTIMATES` for a batch. Values are in the units of the rewards that the network was given."""
    if name == "action_probabilities":
        logits, sizes = network.action_net(actor_latent(network, observation, memory)[0]), choices(network.action_space)
        if isinstance(network.action_dist, BernoulliDistribution):
            logits = torch.stack([torch.zeros_like(logits), logits], 2).flatten(1)
        logits = logits[:, : sum(sizes)] if masks is None else logits[:, : sum(sizes)].masked_fill(~masks, FORBIDDEN)
        return torch.cat([part.softmax(1) for part in logits.split(sizes, 1)], 1)
    if _has_q_values(network):
        values = q_values(network, observation)
        values = values if masks is None else values.masked_fill(~masks, -torch.inf)
        return values if name == "action_values" else values.amax(1)
    if not hasattr(network, "critic"):
        return network.predict_values(observation)[:, 0]
    critics = network.critic(observation, network._predict(observation, deterministic=True))
    return torch.cat(critics, 1).amin(1) if isinstance(critics, tuple) else critics.mean((1, 2))  # TQC has quantiles


def q_values(network: Any, observation: Any) -> torch.Tensor:
    """Returns DQN's value of each action, or the mean of QR-DQN's quantiles for it."""
    return network.q_net(observation) if hasattr(network, "q_net") else network.quantile_net(observation).mean(1)


def _has_q_values(network: Any) -> bool:
    return hasattr(network, "q_net") or hasattr(network, "quantile_net")


def unit_of(name: str, network: Any, job: JobSpec | None, reward_scale: float | None) -> float:
    """Returns what turns that estimate into the env's units. It raises if the agent has not learned the estimate."""
    if name == "action_probabilities":
        if _has_q_values(network) or not (choices(network.action_space) and hasattr(network, "action_net")):
            fix = "It has action_values instead." if _has_q_values(network) else "Its actions are continuous."
            raise AgentError(f"this agent has no action_probabilities. {fix}")
        return 1.0
    if name == "action_values" and not _has_q_values(network):
        raise AgentError("only dqn and qrdqn have action_values. Use value or action_probabilities.")
    reasons = {
        "its critic has a memory that acting does not keep": hasattr(network, "lstm_actor"),
        "its central critic needs the other agents' observations": job and job.algo.has_central_critic,
        "its critic was never trained": job and _trains_no_critic(job),
        "it was stored without the scale of its rewards": not reward_scale and _may_scale_rewards(job),
    }
    for reason in (reason for reason, applies in reasons.items() if applies):
        raise AgentError(f"this agent has no {name}, since {reason}.")
    return reward_scale or 1.0


def _trains_no_critic(job: JobSpec) -> bool:
    is_clone = job.algo.traits.is_offline and not job.algo.traits.has_replay_buffer
    return is_clone or job.algo.arguments.get("use_baseline") is False or job.algo.arguments.get("vf_coef") == 0


def _may_scale_rewards(job: JobSpec | None) -> bool:
    return job is None or bool(job.env.normalize and job.env.normalize.norm_reward)
