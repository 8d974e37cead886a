"""What random play showed of an env. It is plain data, so the driver reads it without torch or Gymnasium."""

from typing import Literal

from pipeline.fields import Spec

ActionKind = Literal["discrete", "multi_discrete", "continuous", "mixed"]
ObservationKind = Literal["vector", "discrete", "image"]


class EnvProfile(Spec):
    """The spaces are those that a network sees. With several agents, each size is the largest of any agent."""

    actions: ActionKind  # also "mixed" if the agents differ in kind
    action_size: int  # the choices of all discrete actions, plus the number of continuous ones
    observations: ObservationKind  # "vector" if all parts are Boxes, and "image" if any part gets a CNN
    observation_size: int
    has_masks: bool
    agents: int
    is_game: bool
    batch_size: int | None  # of a batched env that fixes its own number of envs
    episode_steps: float  # the mean length of an episode, or the steps played if none ended
    step_limit: int | None
    has_sparse_rewards: bool  # nearly all steps gave the same reward, which CartPole's do as well as MountainCar's
    step_seconds: float  # including a step's share of the resets
    steps: int = 0  # the env steps that the whole check took, over all its processes and configs
    observation_peak: float = 0.0  # the largest magnitude in any Box that is not an image
    reward_size: float = 0.0  # the mean magnitude of the rewards that were not 0
    action_bounds: tuple[tuple[float, float], ...] = ()  # each distinct low and high of the continuous actions
