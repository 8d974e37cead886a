"""The checks that need the env and torch. They run in a child process, since they run the user's code."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gymnasium import spaces

from pipeline import errors
from pipeline.agent import policy_kwargs
from pipeline.agent.mapping import assign, check_score
from pipeline.algos.registry import check_action_space, check_multi_agent
from pipeline.checks import needs
from pipeline.checks.batch import batch_problems, settle_batch
from pipeline.checks.demonstrations import check_demonstrations
from pipeline.checks.games import critic_problems, selfplay_problems
from pipeline.checks.method import try_hooks
from pipeline.checks.precision import precision_warnings
from pipeline.checks.result import CheckResult
from pipeline.checks.rollout import StepCount
from pipeline.checks.subclass import argument_problems, with_subclass
from pipeline.checks.training_envs import training_env_problems
from pipeline.engines.choice import ENGINES, choose_engine
from pipeline.engines.fused.engine import own_buffer_key
from pipeline.engines.torch.engine import cuda_graphs_obstacle
from pipeline.envs.actions import MixedSpace
from pipeline.envs.make import EnvFactory
from pipeline.envs.spaces import JointSpace, Spaces, layout
from pipeline.envs.vec_env.seeded import SeededVecEnv
from pipeline.errors import AgentError, InputError, Problem, collecting, raise_if_any, under_key
from pipeline.evaluation.baseline import is_rule
from pipeline.learners import build
from pipeline.learners.warm_start import warm_start
from pipeline.processes import in_fork
from pipeline.seeds import Split
from pipeline.spec import AlgoSpec, EnvSpec, JobSpec, Source, calls
from pipeline.spec.traits import DQN_EXTENSIONS
from pipeline.usercode import UserCode, find_sources, split

_SPLITS: dict[str, Split] = {"env_kwargs": "validation", "test_env_kwargs": "test"}
_BYTES_PER_ENV_PROCESS = 50 * 2**20
_TQC_QUANTILES = 25


def check_config(spec: JobSpec, kept: Path | None = None) -> CheckResult:
    """Builds the env and the model of one config, as far as its mistakes allow.

    A stored spec comes with `sources`, whose copies are in `kept`.
    """
    os.environ.update(spec.variables)
    code = UserCode(spec.sources, kept)
    run: Any = in_fork if spec.env.needs_own_process else lambda check: check()  # this process may get another config
    found, steps = run(partial(StepCount.during, partial(_check_config, spec, code)))
    if found.spec.env.is_native and not found.problems:
        problems, more = run(partial(StepCount.during, partial(batch_problems, found.spec, code, found.spaces)))
        found, steps = replace(found, problems=problems), steps + more
    return replace(found, steps=steps)


def _check_config(spec: JobSpec, code: UserCode) -> CheckResult:
    problems = list(needs.gpu_problems(spec))
    others = {key: _evaluation_spaces(spec, key, code) for key in _SPLITS}  # first, since the envs may not coexist
    try:
        envs = _build_env(spec.env, code)
    except InputError as error:
        return CheckResult(spec, [_naming(spec.env.id, problem) for problem in error.problems], has_env=False)
    with collecting(problems), closing(envs):
        hints: list[str] = []
        for key, other in others.items():
            with collecting(problems):
                _check_evaluation_spaces(envs.own_spaces, key, other)
        with collecting(problems):
            spec, hints = settle_batch(spec, envs)
        spec = with_subclass(spec, envs, code)
        with collecting(problems):
            spec, own = needs.settle_masks(spec, envs)
            hints += own
        memory = needs.buffer_bytes(spec, envs.observation_space)
        problems += [
            *needs.instance_problems(spec, envs),
            *training_env_problems(spec, envs),
            *needs.memory_problems(spec, memory),
            *selfplay_problems(spec, envs),
            *critic_problems(spec, envs),
        ]
        policy_agents, networks = assign(spec.policies, envs.own_spaces), build.policy_spaces(spec, envs)
        with collecting(problems):
            check_score(spec.eval.score, policy_agents)
        if is_multi_agent := isinstance(envs.action_space, JointSpace):
            check_multi_agent(spec.algo, [actions for _, actions in networks])
        spec = spec.replace(algo=_canonical_algo(spec, networks, code, list(needs.her_problems(spec, envs, hints))))
        hints += [*needs.update_ratio_warnings(spec), *needs.rescale_action_warnings(spec)]
        data = spec.data.replace(defaults=EnvFactory(spec.env, code).default_paths())
        spec = spec.replace(sources=_sources(spec, code), data=data)
        with collecting(problems):
            hints += check_demonstrations(spec, envs, code)
        callbacks = build.build_callbacks(spec, code)
        hints += needs.callback_warnings(callbacks) if is_multi_agent else []
        engine, why = choose_engine(spec, [seen for seen, _ in networks], callbacks)
        spec = spec.replace(train=spec.train.replace(engine=engine))
        if spec.train.cuda_graphs and (obstacle := cuda_graphs_obstacle(spec)):
            problems.append(
                Problem("train.cuda_graphs", f"it does not work with {obstacle}. Change that, or remove it.")
            )
        # The trial cannot shrink a buffer whose size is the default of a user's class.
        untried = {"algo.use_masks", "algo.critic", "selfplay"}
        untried |= {f"algo.{key}" for key in {needs.buffer_key(spec)} - spec.algo.arguments.keys()}
        if not any(problem.key in untried for problem in problems):
            hints += _try_model(spec, envs, code)
            if spec.algo.is_method and not problems:
                try_hooks(spec, envs, code)
        memory += _BYTES_PER_ENV_PROCESS * (1 if spec.env.is_native else spec.env.n_envs) * spec.env.needs_own_process
        agents, shapes = policy_agents if is_multi_agent else {}, envs.own_spaces if spec.env.is_native else None
        return CheckResult(spec, problems, hints, memory, policy_agents=agents, why_engine=why, spaces=shapes)
    return CheckResult(spec, problems)


def _naming(env_id: str, problem: Problem) -> Problem:
    """Adds the env's id to a problem that lacks it, since a sweep may have several envs."""
    is_vague = problem.key == "env" and env_id not in problem.message
    return Problem("env", f"{env_id}: {problem.message}") if is_vague else problem


def _build_env(spec: EnvSpec, code: UserCode) -> SeededVecEnv:
    return SeededVecEnv(EnvFactory(spec.replace(n_envs=1, vec="dummy", curriculum={}), code), seed=0)


def _evaluation_spaces(spec: JobSpec, key: str, code: UserCode) -> Spaces | InputError | None:
    """Returns the env's spaces under the kwargs in `eval.<key>`, or None if there are no such kwargs."""

    def own_spaces() -> Spaces:
        with closing(_build_env(spec.task.env_under(spec.env, _SPLITS[key]), code)) as envs:
            return envs.own_spaces

    if not getattr(spec.eval, key):
        return None
    try:
        return in_fork(own_spaces) if spec.env.needs_own_process else own_spaces()
    except InputError as error:
        return InputError(
            *(Problem(re.sub(r"^env(\.kwargs)?", f"eval.{key}", p.key), p.message) for p in error.problems)
        )


def _check_evaluation_spaces(training: Spaces, key: str, evaluation: Spaces | InputError | None) -> None:
    if isinstance(evaluation, InputError):
        raise evaluation
    for ours, theirs in zip(training, evaluation or training, strict=True):
        if layout(ours) != layout(theirs):
            fix = "The trained agent could not use it. Change only what keeps the spaces' shapes."
            raise InputError.of(f"eval.{key}", f"they change a space from {ours} to {theirs}. {fix}")


def _canonical_algo(spec: JobSpec, networks: Sequence[Spaces], code: UserCode, problems: list[Problem]) -> AlgoSpec:
    """Returns the algorithm's settings with canonical names. `networks` has each policy's spaces."""
    algo = spec.algo
    problems = [*argument_problems(algo, code), *problems]
    canonical: dict[str, Any] = {}
    for observation_space, action_space in networks:
        problems += _incompatible_arguments(spec, action_space)
        with collecting(problems):
            check_action_space(algo, action_space)
        with collecting(problems):
            name = build.policy_name(algo, observation_space, code)
            canonical["policy"] = name if canonical.get("policy", name) == name else "auto"
            network = build.policy_class(algo, observation_space, code)
            canonical["policy_kwargs"] = policy_kwargs.validate(algo.policy_kwargs, network, action_space, code)
    for name, value in algo.arguments.items():
        if name.endswith("_buffer_class") and value:
            with collecting(problems), under_key(f"algo.{name}"):
                canonical[name] = build.BUFFER_CLASSES.canonical(value, code)
    raise_if_any(problems)
    return algo.replace(**canonical)


def _incompatible_arguments(spec: JobSpec, action_space: spaces.Space) -> Iterator[Problem]:
    """Reports arguments that are each valid, but not together, or not on this env."""
    arguments, n_envs = spec.algo.arguments, spec.env.n_envs
    if isinstance(action_space, spaces.Box) and not action_space.is_bounded():
        is_clipped = any(name.endswith("ClipAction") for name, _ in calls(spec.env.wrappers))
        remove_it = "ClipAction makes them so. Remove it: actions are clipped anyway."
        fix = remove_it if is_clipped else "Give them finite bounds."
        yield Problem("env", f"its actions are unbounded, {action_space}. {fix}")
    if arguments.get("use_sde") and (isinstance(action_space, MixedSpace) or not isinstance(action_space, spaces.Box)):
        yield Problem("algo.use_sde", "needs actions that are all continuous, and the env's are not. Set it to false.")
    if spec.algo.policy_kwargs.get("squash_output") and not arguments.get("use_sde"):
        yield Problem("algo.policy_kwargs.squash_output", "works only with algo.use_sde=true.")
    if n_envs > 1 and isinstance(freq := arguments.get("train_freq"), list | tuple) and freq[1] == "episode":
        yield Problem("algo.train_freq", "counting in episodes needs env.n_envs=1. Or count in steps.")
    if arguments.get("normalize_advantage"):
        if arguments.get("n_steps", 2) * n_envs < 2:
            yield Problem("algo.n_steps", "normalize_advantage needs two samples or more. Raise it, or env.n_envs.")
        if arguments.get("batch_size", 2) < 2:
            yield Problem("algo.batch_size", "normalize_advantage needs two samples or more. Raise it.")
    count = given if isinstance(given := spec.algo.policy_kwargs.get("n_quantiles"), int) else _TQC_QUANTILES
    if arguments.get("top_quantiles_to_drop_per_net", 0) >= count > 0:
        yield Problem("algo.top_quantiles_to_drop_per_net", f"would leave none of the {count} quantiles. Lower it.")
    if spec.algo.traits.base == "crossq" and arguments.get("batch_size", 2) < 2:
        yield Problem("algo.batch_size", "batch normalisation needs two samples or more. Raise it.")
    for key in spec.algo.extensions:
        if key.startswith("prioritized_replay_") and "prioritized_replay" not in spec.algo.extensions:
            yield Problem(f"algo.{key}", "has no effect without algo.prioritized_replay=true. Add that, or remove it.")
        if key == "dueling" and split(spec.algo.policy)[0]:
            yield Problem("algo.dueling", "it extends only SB3's own policies. Remove it, or set algo.policy=auto.")
    if spec.workers > 1 and spec.train.callbacks:
        yield Problem("train.callbacks", "they cannot run in asynchronous workers. Remove them, or set algo.workers=1.")
    if spec.workers > 1 and spec.train.device == "cuda":
        yield Problem("train.device", "asynchronous workers run on the CPU. Use auto, or set algo.workers=1.")
    if spec.algo.name == "acktr" and (keys := [key for key in spec.algo.policy_kwargs if key.startswith("optimizer")]):
        yield Problem(f"algo.policy_kwargs.{keys[0]}", "acktr's optimiser is K-FAC. Remove it, and see algo.kfac_*.")
    if spec.algo.traits.base == "acktr" and spec.algo.policy_kwargs.get("layer_norm"):
        yield Problem("algo.policy_kwargs.layer_norm", "acktr's K-FAC trains only linear layers. Remove it.")


def _try_model(spec: JobSpec, envs: SeededVecEnv, code: UserCode) -> list[str]:
    """SB3 finds the remaining mistakes, on small buffers. Returns the warnings that need a model."""
    small: dict[str, Any] = dict.fromkeys(spec.algo.arguments.keys() & {needs.buffer_key(spec)}, 8)
    small |= {key: DQN_EXTENSIONS[key] for key in spec.algo.extensions if key != "dueling"}
    if spec.train.engine == "fused" and spec.algo.traits.has_replay_buffer and not own_buffer_key(spec):
        small["n_steps"] = 1  # that engine's buffer has n-step returns for any observations, and SB3's does not
    if not ENGINES[spec.train.engine].needs_trial_build(spec):
        return []
    train = spec.train.replace(
        device="cpu", engine=spec.train.engine if spec.algo.has_hooks else "sb3", cuda_graphs=False
    )
    trial = spec.replace(algo=spec.algo.replace(**small), train=train)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            learner = build.build_learner(trial, envs, code)
            for policy in learner.snapshot().policies.values():
                policy.manifest.plain()
            hints = list(precision_warnings(spec, learner))
            return hints + (warm_start(learner, Path(spec.start.path)) if spec.start else [])
    except InputError:
        raise
    except AgentError as error:
        raise InputError.of("train.init_from", str(error)) from None
    except Exception as error:
        message = f"{spec.algo.name} cannot be built with these settings: {errors.describe(error)}"
        raise InputError.of("algo", message) from None


def _sources(spec: JobSpec, code: UserCode) -> dict[str, Source]:
    named = [*build.references(spec.env, spec.algo), *dict(calls(spec.train.callbacks))]
    named += EnvFactory(spec.env, code).wrapper_functions()
    named += [each for each in (*spec.eval.opponents.values(), spec.train.demonstrations or "") if is_rule(each)]
    stored = {reference: source for reference, source in spec.sources.items() if reference in named}
    return stored | find_sources(reference for reference in named if reference not in stored)
