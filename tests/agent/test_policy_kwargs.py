import pytest
from torch import nn

from pipeline.checks.model import check_config
from tests.support.jobs import ENVS, new_learner, settled, tiny_spec


def with_kwargs(name, **kwargs):
    return tiny_spec(name, algo={"policy_kwargs": kwargs})


def widths(network):
    return [layer.out_features for layer in network if isinstance(layer, nn.Linear)]


@pytest.mark.parametrize(
    ("name", "key", "value", "message"),
    [
        ("ppo", "net_arc", [8], "takes no such argument. Did you mean net_arch?"),
        ("ppo", "n_critics", 2, "ActorCriticPolicy takes no such argument"),
        ("ppo", "net_arch", {"pi": [8], "qf": [8]}, "has no head qf. Give both pi and vf"),
        ("sac", "net_arch", {"pi": [8], "vf": [8]}, "has no head vf. Give both pi and qf"),
        ("a2c", "net_arch", {"pi": [8]}, "lacks the head vf"),
        ("dqn", "net_arch", {"pi": [8], "qf": [8]}, "this algorithm has a single network"),
        ("ppo", "net_arch", [8, 0], "a layer's width must be at least 1, not 0."),
        ("td3", "net_arch", {"pi": [1.5], "qf": [8]}, "a layer's width must be a whole number"),
        ("ppo", "net_arch", 64, "must be a list such as [64,64], not 64."),
        ("ppo", "net_arch", [{"pi": [8], "vf": [8]}, 4], "has entries after its map"),
        ("ppo", "net_arch", [16, {"pi": [8], "vf": [4]}], "Write {pi: [16, 8], vf: [16, 4]}."),
        ("ppo", "activation_fn", "rellu", "rellu is unknown. Did you mean ReLU?"),
        ("ppo", "activation_fn", 3, "must be the name of a class"),
        ("ppo", "activation_fn", "torch.optim.Adam", "is not a subclass of torch.nn"),
        ("ppo", "optimizer_class", "adamm", "Did you mean Adam?"),
        ("ppo", "ortho_init", "maybe", "must be true or false"),
        ("ppo", "log_std_init", -1, "applies only to continuous actions"),
        ("sac", "use_sde", True, "Set algo.use_sde instead"),
        ("sac", "n_critics", 0, "must be at least 1"),
        ("sac", "layer_norm", "maybe", "must be true or false"),
        ("crossq", "layer_norm", True, "have batch renormalisation in its place"),
        ("acktr", "layer_norm", True, "trains only linear layers"),
    ],
)
def test_a_mistake_names_its_key_and_its_fix(name, key, value, message):
    (problem,) = check_config(with_kwargs(name, **{key: value})).problems
    assert problem.startswith(f"algo.policy_kwargs.{key}: ")
    assert message in problem


def test_all_mistakes_are_reported_together():
    assert len(check_config(with_kwargs("ppo", net_arch=[0], activation_fn="rellu", orto_init=1)).problems) == 3


@pytest.mark.parametrize(
    ("name", "networks"),
    [
        *((name, 2) for name in ("a2c", "maskable_ppo", "recurrent_ppo", "trpo", "a3c", "dqn", "qrdqn")),
        *(("sac", 5), ("tqc", 5), ("droq", 5), ("td3", 6), ("ddpg", 4)),
    ],
)
def test_layer_norm_follows_each_hidden_layer_once_and_is_trained(name, networks):
    kwargs = {"net_arch": [5, 6], "activation_fn": "tanh", "layer_norm": True}
    env = {"id": f"{ENVS}:Masked"} if name == "maskable_ppo" else {}
    model = new_learner(tiny_spec(name, algo={"policy_kwargs": kwargs}, env=env, train={"engine": "sb3"})).model
    norms = [each for each in model.learn(32).policy.modules() if isinstance(each, nn.LayerNorm)]
    assert [len(each.weight) for each in norms] == [5, 6] * networks
    assert all(each.bias.any() for each in norms[:2])


@pytest.mark.parametrize("kwargs", [{"net_arch": {"pi": [], "vf": []}}, {"features_extractor_class": "NatureCNN"}])
def test_layer_norm_needs_a_hidden_layer(kwargs):
    (problem,) = check_config(with_kwargs("ppo", layer_norm=True, **kwargs)).problems
    assert problem.startswith("algo.policy_kwargs.layer_norm: the network has no hidden layer")


def test_layer_norm_that_is_off_leaves_the_config_as_it_was():
    assert settled(with_kwargs("ppo", layer_norm=False)).algo == settled(with_kwargs("ppo")).algo


def test_the_old_form_of_net_arch_builds_the_network_that_it_meant():
    network = new_learner(with_kwargs("ppo", net_arch=[{"pi": [5, 6], "vf": [7]}])).model.policy.mlp_extractor
    assert (widths(network.policy_net), widths(network.value_net)) == ([5, 6], [7])


def test_the_old_form_of_net_arch_works_off_policy_too():
    policy = new_learner(with_kwargs("sac", net_arch=[{"pi": [5], "qf": [7]}])).model.policy
    assert (widths(policy.actor.latent_pi), widths(policy.critic.q_networks[0])) == ([5], [7, 1])


@pytest.mark.parametrize("spelling", ["leaky_relu", "LeakyReLU", "nn.LeakyReLU", "torch.nn:LeakyReLU"])
def test_every_spelling_of_a_class_settles_to_one(spelling):
    spec = settled(with_kwargs("ppo", activation_fn=spelling))
    assert spec.algo.policy_kwargs == {"activation_fn": "torch.nn.LeakyReLU"}


def test_named_classes_reach_the_model_and_sb3_cannot_write_into_the_spec():
    given = {"activation_fn": "elu", "optimizer_class": "RMSpropTFLike", "optimizer_kwargs": {"eps": 0.1}}
    learner = new_learner(with_kwargs("a2c", **given))
    policy = learner.model.policy
    assert (policy.activation_fn, type(policy.optimizer).__name__) == (nn.ELU, "RMSpropTFLike")
    assert policy.optimizer.defaults["eps"] == 0.1
    assert new_learner(with_kwargs("a2c")).spec.algo.policy_kwargs == {}
