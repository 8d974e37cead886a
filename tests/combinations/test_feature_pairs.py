"""One check over all pairs of features: a run's test score is what a plain loop gets from the stored agent.

To add a feature, add its row to `FEATURES`. If it changes what the score means, teach the plain loop that too.
"""

import re
from statistics import fmean

import pandas as pd
import pytest

import pipeline
from pipeline.seeds import env_seed
from tests.support import worlds
from tests.support.config import job
from tests.support.jobs import finished_job
from tests.support.methods import METHODS
from tests.support.pairwise import Value, covering_cases, pairs_in
from tests.support.sweeps import only_task
from tests.support.worlds import WORLDS

ONE_AGENT, SEVERAL, NO_GAME = (
    "gymnasium vector_env vec_env",
    "parallel turns game",
    "gymnasium vector_env vec_env parallel turns",
)
BY_TEAM, BY_SEAT = ["blue_0", "blue_1", "red_0", "red_1"], ["red_0", "blue_0", "red_1", "blue_1"]
GOALS, TEST_GOALS = [{"goal": 0.5}, {"goal": -0.5}], [{"goal": 0.9}, {"goal": 0.1}, {"goal": -0.7}]
EPISODES, TIME_LIMIT = 3, 4
ON_POLICY = {"algo.n_steps": 8}
OFF_POLICY = {"algo.buffer_size": 64, "algo.learning_starts": 8, "algo.batch_size": 8, "algo.train_freq": 8}
DOUBLE_DUELING = {"algo": "dqn", **OFF_POLICY, "algo.double_q": True, "algo.dueling": True}
EVERY_RUN = {
    **{"preset": "none", "algo.policy_kwargs.net_arch": [8], "algo.learning_rate": 0.01, "env.n_envs": 2},
    **{"train.total_timesteps": 32, "train.checkpoint_every": 16, "eval.deterministic": True},
    **{"eval.episodes": 2, "eval.max_episodes": 2, "eval.test_episodes": EPISODES},
}
BATCHES_OF_32 = {"algo.batch_size": 32, "env.n_envs": 4}
GAME = {"selfplay.enabled": True, "eval.opponents.random": None}
TAUGHT = {"train.demonstrations": f"{WORLDS}:teacher", "train.demonstration_steps": 20, "train.cloning_steps": 4}

FEATURES = {
    "env": {
        "gymnasium": Value({"env.id": f"{WORLDS}:Single"}),
        "vector_env": Value({"env.id": f"{WORLDS}:vector_env"}),
        "vec_env": Value({"env.id": f"{WORLDS}:vec_env"}),
        "parallel": Value({"env.id": f"{WORLDS}:Parallel"}),
        "turns": Value({"env.id": f"{WORLDS}:Turns"}),
        "game": Value({"env.id": f"{WORLDS}:Game", **GAME, "eval.opponents.rule": f"{WORLDS}:stubborn"}),
    },
    "actions": {
        "discrete": Value({"env.kwargs.actions": "discrete"}),
        "masked": Value({"env.kwargs.actions": "masked", "algo.use_masks": True}),
        "multi_discrete": Value({"env.kwargs.actions": "multi_discrete"}),
        "box": Value({"env.kwargs.actions": "box"}),
        "mixed": Value({"env.kwargs.actions": "mixed"}, env=ONE_AGENT),
    },
    "wrappers": {
        "bare": Value(),
        "shaped": Value({"env.wrappers": [f"{WORLDS}:shaped"]}, env="gymnasium parallel turns"),
        "normalize": Value({"env.normalize": True}, observations="box dict"),
        "frame_stack": Value({"env.frame_stack": 2}, observations="box image"),
        "unit_free": Value(
            {"env.normalize.unit_free": True, "env.rescale_actions": True, "train.restart_envs_at": [16]},
            observations="box dict discrete",
        ),
        "reset_padding": Value({"env.frame_stack": 2, "env.frame_stack_padding": "reset"}, observations="box image"),
        "time_limit": Value({"env.max_episode_steps": TIME_LIMIT}, env="gymnasium parallel turns game"),
    },
    "observations": {name: Value({"env.kwargs.observations": name}) for name in worlds.OBSERVATIONS},
    "algo": {
        "ppo": Value({"algo": "ppo", **ON_POLICY, "algo.batch_size": 16, "algo.n_epochs": 1}),
        "a2c": Value({"algo": "a2c", **ON_POLICY}),
        "dqn": Value({"algo": "dqn", **OFF_POLICY}, env=ONE_AGENT, actions="discrete"),
        "double_dueling": Value(DOUBLE_DUELING, env=ONE_AGENT, actions="discrete"),
        "prioritized_ez": Value(
            DOUBLE_DUELING | {"algo.prioritized_replay": True, "algo.ez_greedy": True, "algo.n_steps": 2},
            env=ONE_AGENT,
            actions="discrete masked",
            engine="fused",
        ),
        "sac": Value({"algo": "sac", **OFF_POLICY}, env=ONE_AGENT, actions="box"),
        "recurrent": Value(
            {"algo": "recurrent_ppo", **ON_POLICY, "algo.n_epochs": 1, "algo.policy_kwargs.lstm_hidden_size": 4},
            env="gymnasium vec_env parallel turns game",
            engine="fused sb3",
        ),
        "own_ppo": Value({"algo": f"{METHODS}:SPO", **ON_POLICY, "algo.n_epochs": 1}, engine="fused torch"),
        "own_sac": Value(
            {"algo": f"{METHODS}:Resetting", **OFF_POLICY}, env=ONE_AGENT, actions="box", engine="fused torch"
        ),
    },
    "engine": {
        "fused": Value({"train.engine": "fused"}, observations="box discrete dict"),
        "torch": Value({"train.engine": "torch"}),
        "sb3": Value({"train.engine": "sb3"}),
    },
    "network": {
        "plain": Value(),
        "layer_norm": Value({"algo.policy_kwargs.layer_norm": True}),
        "bfloat16": Value(
            {"train.precision": "bfloat16", "algo.policy_kwargs.net_arch": [32, 32]} | BATCHES_OF_32,
            algo="ppo dqn double_dueling prioritized_ez sac own_ppo own_sac recurrent",
        ),
    },
    "scenarios": {
        "seeds": Value(),
        "scenarios": Value({"eval.scenarios": GOALS}),
        "test_scenarios": Value({"eval.scenarios": GOALS, "eval.test_scenarios": TEST_GOALS, "eval.repeats": 2}),
    },
    "metric": {
        "return": Value(),
        "length": Value({"eval.metric": "length"}, env=NO_GAME),
        "last_cost": Value({"eval.metric": "cost", "eval.direction": "min"}, env=NO_GAME),
        "total_cost": Value({"eval.metric": "cost", "eval.reduce": "sum"}, env=ONE_AGENT),
    },
    "plant": {
        "ideal": Value(),
        "limits": Value({"eval.constraints.cost.max": 0.7, "eval.constraints.cost.reduce": "last"}, env=NO_GAME),
        "constrained": Value({"eval.constraints.cost.max": 0.7, "train.constrained": True}, env="gymnasium"),
        "taught": Value(TAUGHT, env=ONE_AGENT, algo="ppo a2c dqn double_dueling sac own_ppo own_sac"),
    },
    "agents": {
        "alone": Value(env=ONE_AGENT),
        "by_team": Value({"env.kwargs.agents": BY_TEAM}, env=SEVERAL),
        "by_seat": Value({"env.kwargs.agents": BY_SEAT}, env=SEVERAL),
        "mapped": Value(
            {"env.kwargs.agents": BY_TEAM, "policies.a": ["red_1", "blue_1"], "policies.b": ["blue_0", "red_0"]},
            env=SEVERAL,
        ),
    },
}
CASES = covering_cases(FEATURES)


def name_of(case):
    return "-".join(case.values())


def settings_of(case):
    return EVERY_RUN | {key: own for f, name in case.items() for key, own in FEATURES[f][name].settings.items()}


def typed(value):
    """The value in the syntax of the command line."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{typed(own)}" for key, own in value.items()) + "}"
    return (
        "[" + ",".join(map(typed, value)) + "]" if isinstance(value, list) else "null" if value is None else str(value)
    )


def words(case):
    return [f"{key}={typed(value)}" for key, value in settings_of(case).items()]


class PlainLoop:
    """What a user would write to score an agent. It builds and steps the env itself, without the pipeline."""

    def __init__(self, case):
        self.case, self.settings = case, settings_of(case)
        kwargs = {key.split(".")[2]: own for key, own in self.settings.items() if key.startswith("env.kwargs.")}
        kind = {"parallel": worlds.Parallel, "turns": worlds.Turns, "game": worlds.Game}.get(case["env"], worlds.Single)
        self.env, self.limit = kind(**kwargs), self.settings.get("env.max_episode_steps")

    def score(self, folder, pool=()):
        """`pool` has the folders of the agents that a game is played against, besides the rule."""
        agent, others = pipeline.load_agent(folder), [None, *map(pipeline.load_agent, pool)]
        scenarios = self.settings.get("eval.test_scenarios", self.settings.get("eval.scenarios"))
        all_options = scenarios * self.settings.get("eval.repeats", 1) if scenarios else [None] * EPISODES
        starts = [{"seed": env_seed("test", 0, number), "options": own} for number, own in enumerate(all_options)]
        if self.case["env"] == "game":
            games = [(start, other, team) for start in starts for other in others for team in ("red", "blue")]
            return fmean(self.game(agent, *game) for game in games)
        play = {"parallel": self.parallel, "turns": self.turns}.get(self.case["env"], self.single)
        return fmean(play(agent, start)[self.case["metric"]] for start in starts)

    def act(self, agent, observation, info, agent_id=None):
        if agent is None:
            return worlds.stubborn(observation, self.env, agent_id, info.get("action_mask"))
        seen = worlds.mirrored(observation) if self.case["wrappers"] == "shaped" else observation
        return agent.act(seen, agent_id, action_masks=info.get("action_mask"))

    def single(self, agent, start):
        agent.reset()
        (observation, info), rewards, costs, ends = self.env.reset(**start), [], [], ()
        while not any(ends) and len(rewards) != self.limit:
            observation, reward, *ends, info = self.env.step(self.act(agent, observation, info))
            rewards, costs = [*rewards, reward], [*costs, info["cost"]]
        return {"return": sum(rewards), "length": len(rewards), "last_cost": costs[-1], "total_cost": sum(costs)}

    def parallel(self, agent, start):
        agent.reset()
        (observations, infos), steps = self.env.reset(**start), 0
        returns = dict.fromkeys(self.env.agents, 0.0)
        while self.env.agents and steps != self.limit:
            actions = {each: self.act(agent, observations[each], infos[each], each) for each in self.env.agents}
            (observations, rewards, _, _, infos), steps = self.env.step(actions), steps + 1
            returns |= {each: returns[each] + reward for each, reward in rewards.items()}
        return self.team_measures(returns, steps)

    def turns(self, agent, start):
        return self.team_measures(*self.in_turns(dict.fromkeys(self.env.possible_agents, agent), start))

    def game(self, agent, start, other, team):
        own = [each for each in self.env.possible_agents if worlds.team_of(each) == team]
        returns, _ = self.in_turns({each: agent if each in own else other for each in self.env.possible_agents}, start)
        return fmean(returns[each] for each in own)

    def in_turns(self, players, start):
        for player in filter(None, players.values()):
            player.reset()
        self.env.reset(**start)
        returns, steps = dict.fromkeys(players, 0.0), 0
        while not any(self.env.terminations.values()) and steps != self.limit:
            mover, (observation, *_, info) = self.env.agent_selection, self.env.last()
            self.env.step(self.act(players[mover], observation, info, mover))
            returns, steps = {each: returns[each] + self.env.rewards[each] for each in returns}, steps + 1
        return returns, steps

    def team_measures(self, returns, steps):
        costs = [walker.cost for walker in self.env.walkers.values()]
        return {"return": fmean(returns.values()), "length": steps, "last_cost": fmean(costs)}


def close_to(score):
    """The pipeline acts on ten observations at once, which changes the last bits of a continuous action."""
    return pytest.approx(score, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_a_jobs_test_score_is_that_of_a_plain_loop(case, workdir):
    finished = finished_job(workdir, job(*words(case)))
    assert finished.result.engine == case["engine"]
    assert finished.result.test_mean == close_to(PlainLoop(case).score(finished.folder))


def whole_commands():
    """A whole command takes seconds, so only one game is run without the marker."""
    quick = next(case for case in CASES if (case["env"], case["agents"]) == ("game", "by_seat"))
    return [pytest.param(case, id=name_of(case), marks=() if case is quick else pytest.mark.long) for case in CASES]


@pytest.mark.parametrize("case", whole_commands())
def test_the_winners_printed_and_stored_score_is_that_of_a_plain_loop(case, runner):
    out = " ".join(runner(*words(case), "name=sweep").out.split())
    task = only_task(folder := runner.folder("sweep"))
    expected = PlainLoop(case).score(folder, [folder / source for source in task.opponents])
    assert task.best.test_mean == close_to(expected)
    if case["agents"] == "alone" and case["metric"] == "return":
        runner("trace", folder, "--episodes", task.eval.test_episodes, "--out", "trace")
        assert pd.read_csv("trace/agent.csv").groupby("episode").reward.sum().mean() == close_to(expected)
    assert "Verified" in runner("export", folder, "--format", "c", "--out", "c").out
    printed = re.findall(r"-?\d+\.?\d*(?:e-\d+)?", out.partition("Best agent:")[2].partition("\n")[0])
    assert any(float(each) == pytest.approx(expected, rel=5e-3, abs=1e-5) for each in printed), out


@pytest.mark.long
@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_a_dask_worker_gives_the_score_of_a_plain_loop(case, runner):
    runner(*words(case), "hydra/launcher=dask", "name=sweep")
    task = only_task(folder := runner.folder("sweep"))
    assert task.best.test_mean == close_to(PlainLoop(case).score(folder, [folder / each for each in task.opponents]))


def auto_commands():
    """`algo=auto` chooses the algorithm, the engine and the preprocessing, so only the other features vary."""
    chosen = {"algo", "engine", "network", "wrappers", "plant"}
    cases = covering_cases({name: values for name, values in FEATURES.items() if name not in chosen})
    quick = next(case for case in cases if case["actions"] == "masked" and case["env"] in ONE_AGENT.split())
    return [pytest.param(case, id=name_of(case), marks=() if case is quick else pytest.mark.long) for case in cases]


@pytest.mark.parametrize("case", auto_commands())
def test_the_score_of_algo_auto_is_that_of_a_plain_loop_and_of_its_best_yaml(case, runner):
    kept = ("env.id", "env.kwargs", "eval", "policies", "selfplay", "algo.policy_kwargs")
    printed = runner("algo=auto", "auto.steps=5000", *(w for w in words(case) if w.startswith(kept)), "name=auto")
    lacks_dqn = (case["actions"], case["observations"]) == ("masked", "image")  # its masks need the fused engine
    assert (lacks_dqn or "left out" not in printed.out + printed.err) and "failed" not in printed.out
    task = only_task(folder := runner.folder("auto"))
    opponents = [folder / source for source in task.opponents]
    assert task.best.test_mean == close_to(PlainLoop(case | {"wrappers": "bare"}).score(folder, opponents))
    runner(f"experiment={folder / 'best.yaml'}", "name=again")
    first, again = (pipeline.load_agent(runner.folder(name)).manifest.weights_sha256 for name in ("auto", "again"))
    assert first == again


def test_the_cases_hold_every_possible_pair_and_no_impossible_one():
    features = {name: {str(n): Value() for n in range(3)} for name in "abcd"}
    features["a"]["0"] = Value(b="1 2")
    cases = covering_cases(features)
    assert len(set().union(*map(pairs_in, cases))) == 6 * 9 - 1 and len(cases) < 16
    assert not any(case["a"] == case["b"] == "0" for case in cases)
