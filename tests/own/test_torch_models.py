"""A Torch model gives what the same weights give as a JAX model, or as latents."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.agents.agent import Acting, Seen, Spec
from opf_jax.agents.player import model_agent
from opf_jax.kernel.choices import PlanSizes
from tests.helpers import codes, messages, values
from tests.kernel.on_host import score_on_host
from tests.own import twins
from tests.own.twins import JAX_MODEL, SQUARES

torch = pytest.importorskip("torch")
EPISODES, WEIGHTS = twins.episodes(), twins.weights()
TORCH_MODEL, TENSORS = twins.torch_twin(), twins.as_tensors(WEIGHTS)


def test_every_number_agrees_with_the_jax_model():
    plan = opf.make_plan(EPISODES, resamples=50, chunk=16)
    ours = score_on_host(JAX_MODEL, WEIGHTS, EPISODES, jax.device_get(plan), [SQUARES])
    theirs = opf.evaluate(TORCH_MODEL, TENSORS, EPISODES, plan, functionals=[SQUARES])
    ours, theirs = ours._replace(sample=None), jax.device_get(theirs)._replace(sample=None)
    assert {"custom_f", "shuffled_actions.full_f", "logged_reward_error"} < set(theirs.metrics)
    assert theirs.status.ok
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6), ours, theirs)


def test_its_exported_latents_give_the_same_metrics(tmp_path):
    direct = opf.score(WEIGHTS, EPISODES, model=JAX_MODEL, probe="ridge")
    opf.export(TENSORS, EPISODES, tmp_path / "z.npz", model=TORCH_MODEL)
    replayed = values(opf.score(latents=tmp_path / "z.npz", probe="ridge"))
    del replayed["restricted_f"], replayed["persistence.restricted_f"]  # No probe is good here.
    assert {"shared_f", "persistence.full_f", "bellman_residual"} < replayed.keys()
    assert replayed == pytest.approx({name: values(direct)[name] for name in replayed}, rel=1e-4)


def full_f(model, params, episodes=EPISODES, **options):
    result = opf.score(params, episodes, model=model, controls=False, **options)
    return values(result)["full_f"]


def test_whole_episodes_and_blocks_of_actions():
    def observe(w, seen, actions):
        states = [TORCH_MODEL.initial(w, seen[:, 0])]
        for t in range(actions.shape[1]):
            states.append(TORCH_MODEL.update(w, states[-1], actions[:, t], seen[:, t + 1]))
        return torch.stack(states, dim=1)

    def five_steps(w, state, actions):
        for action in actions.unbind(1):
            state = TORCH_MODEL.step(w, state, action)
        return state

    changes = {"initial": None, "update": None, "observe": observe, "reward": None}
    model = replace(TORCH_MODEL, step=five_steps, action_rows=5, **changes)
    assert full_f(model, TENSORS) == pytest.approx(full_f(JAX_MODEL, WEIGHTS), rel=1e-4)


def _in_place(function):
    return lambda w, state, *rest: state.copy_(function(w, state, *rest))


def _into_one_buffer(function):
    buffers = {}

    def reusing(w, first, *rest):
        result = function(w, first, *rest)
        return buffers.setdefault(result.shape, result).copy_(result)

    return reusing


@pytest.mark.parametrize("habit", [_in_place, _into_one_buffer])
def test_functions_that_overwrite_tensors_change_nothing(habit):
    def heads(w, state):
        found = TORCH_MODEL.heads(w, state)
        state.zero_()
        return found

    careless = {name: habit(getattr(TORCH_MODEL, name)) for name in ("initial", "update", "step")}
    models = replace(TORCH_MODEL, **careless, heads=heads), TORCH_MODEL
    found, expected = (opf.score(TENSORS, EPISODES, model=model) for model in models)
    assert (found["metrics"], found["curve"]) == (expected["metrics"], expected["curve"])


def first_actions(model, episodes, planner):
    """Let a model act on the first observation of some numbered episodes."""
    spec = Spec("point", np.zeros(2), -np.ones(2), np.ones(2), action_repeat=1)
    acting = Acting(spec, steps=5, planner=planner, sizes=PlanSizes(2, 32, 2))
    agent = model_agent("model", model, {}, acting, discount=0.9, frame_size=None)
    obs = np.float32(np.random.default_rng(0).normal(size=(4, 2)))[episodes]
    keys = jax.random.split(jax.random.key(0), 4)[np.array(episodes)]
    return np.asarray(agent.act(agent.params, agent.init(len(obs)), Seen(obs), keys, 0)[0])


POINT = opf.TorchWorldModel(
    encode=lambda _, obs: obs,
    step=lambda _, z, a: z + a,
    reward=lambda _, z, a, reached: (z**2).sum(1) - (reached**2).sum(1),
)


def test_the_planner_is_safe_from_a_step_that_works_in_place():
    in_place = replace(POINT, step=_in_place(POINT.step))
    found, expected = (first_actions(model, [0, 1], True) for model in (in_place, POINT))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("planner", [False, True])
def test_an_episode_samples_alike_whichever_others_are_played(planner):
    def noisy(_, z, *action):
        return z + sum(action) + torch.randn_like(z)

    model = replace(POINT, encode=noisy, step=noisy, policy=noisy)
    found, together = (first_actions(model, played, planner) for played in ([2, 3], [0, 1, 2, 3]))
    np.testing.assert_allclose(found, together[2:], atol=1e-6)


class _Slotted:
    __slots__ = ("net",)

    def __init__(self, net):
        self.net = net


class _WithPlainList(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.nets = [net]


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda net: SimpleNamespace(nets=[net]), lambda agent: agent.nets[0]),
        (lambda net: SimpleNamespace(inner=SimpleNamespace(by={1: net})), lambda x: x.inner.by[1]),
        (_Slotted, lambda agent: agent.net),
        (_WithPlainList, lambda agent: agent.nets[0]),
        (lambda net: net.forward, lambda method: method),
        (lambda net: {}, None),
    ],
    ids=["list", "objects", "slots", "unregistered", "method", "closure"],
)
def test_a_module_at_any_depth_is_in_evaluation_mode(wrap, unwrap):
    net = torch.nn.Sequential(torch.nn.Linear(3, 6), torch.nn.BatchNorm1d(6), torch.nn.Dropout(0.5))

    def score(params, find):
        encode = lambda params, obs: find(params)(obs["place"])  # noqa: E731
        model = opf.TorchWorldModel(encode=encode, step=lambda _, z, a: z / 2)
        return opf.score(params, EPISODES, model=model, controls=False)

    found, expected = score(wrap(net), unwrap or (lambda _: net)), score(net, lambda net: net)
    assert found["metrics"] == expected["metrics"]
    assert found["parameters"] == (36 if unwrap else 0)
    assert net[2].training


def test_noise_that_was_not_asked_for_is_flagged():
    def flags(step):
        model = opf.TorchWorldModel(encode=lambda _, obs: obs["place"], step=step)
        return codes(opf.score({}, EPISODES, model=model, controls=False))

    assert "not_deterministic" in flags(lambda _, z, a: torch.nn.functional.dropout(z, 0.05))
    assert "not_deterministic" in flags(lambda _, z, a: z + np.random.default_rng().random())
    assert "not_deterministic" not in flags(lambda _, z, a: z + 0 * torch.randn_like(z))
    assert "not_deterministic" not in flags(lambda _, z, a, key: z + torch.rand(1, generator=key))


def test_only_a_model_that_mixes_the_items_of_a_batch_is_flagged():
    def mixes(step):
        model = opf.TorchWorldModel(encode=lambda _, obs: obs["place"], step=step)
        return "mixes_batch" in codes(opf.score({}, EPISODES, model=model, controls=False))

    assert mixes(lambda _, z, a: z - z.mean(0))
    assert mixes(lambda _, z, a: z.cumsum(0))
    assert not mixes(lambda _, z, a: z - z.mean(1, keepdim=True))
    assert not mixes(lambda _, z, a, key: z + torch.rand(z.shape, generator=key))


def test_a_precision_that_a_torch_model_does_not_take_is_flagged():
    result = opf.score(TENSORS, EPISODES, model=TORCH_MODEL, controls=False, precision="bfloat16")
    assert "net.bfloat16()" in messages(result, "unused_option")


def test_actions_stored_as_bytes_arrive_as_long():
    as_bytes = EPISODES._replace(action=np.uint8(EPISODES.action))
    assert full_f(TORCH_MODEL, TENSORS, as_bytes) == full_f(TORCH_MODEL, TENSORS)


def test_the_users_own_precision_is_overruled_and_put_back(request):
    seen, expected = set(), full_f(TORCH_MODEL, TENSORS)
    for backend, precision in {torch.backends.cuda: "tf32", torch.backends.mkldnn: "bf16"}.items():
        before = backend.matmul.fp32_precision
        request.addfinalizer(partial(setattr, backend.matmul, "fp32_precision", before))
        backend.matmul.fp32_precision = precision

    def step(*arguments):
        seen.add(torch.backends.mkldnn.matmul.fp32_precision)
        return TORCH_MODEL.step(*arguments)

    assert full_f(replace(TORCH_MODEL, step=step), TENSORS) == expected
    assert (seen, torch.backends.mkldnn.matmul.fp32_precision) == ({"ieee"}, "bf16")


def test_dropout_is_off_and_sampling_is_repeatable_and_both_are_put_back():
    net = torch.nn.Sequential(torch.nn.Linear(3, 6), torch.nn.Dropout(0.5))
    still = opf.TorchWorldModel(encode=lambda net, obs: net(obs["place"]), step=lambda _, z, a: z)
    assert full_f(still, net) == full_f(still, net[:1])
    assert net[1].training
    for step in (
        lambda _, z, a: z + torch.randn_like(z),
        lambda _, z, a, key: z + torch.randn(z.shape, generator=key),
    ):
        noisy, before = replace(still, step=step), torch.get_rng_state()
        first = full_f(noisy, net)
        assert torch.equal(torch.get_rng_state(), before)
        torch.rand(1)
        assert full_f(noisy, net) == first > full_f(still, net)


def test_a_bfloat16_network_gets_bfloat16_inputs():
    narrow = {name: tensor.bfloat16() for name, tensor in TENSORS.items()}
    assert full_f(TORCH_MODEL, narrow) == pytest.approx(full_f(TORCH_MODEL, TENSORS), rel=0.03)


def test_frames_stream_from_the_disk_as_they_are_stored(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(12, 31, 3, 4, 5), dtype=np.uint8)
    np.savez(tmp_path / "x.npz", obs=images, action=EPISODES.action, length=twins.LENGTHS)
    fields = {"step": lambda _, z, a: z / 2, "frame_stack": 2}
    ours = opf.WorldModel(encode=lambda _, stack: (stack / 255).mean((2, 3)), **fields)
    theirs = opf.TorchWorldModel(encode=lambda _, stack: (stack / 255).mean((3, 4)), **fields)
    expected = full_f(ours, {}, EPISODES._replace(obs=images))
    assert full_f(theirs, {}, tmp_path / "x.npz") == pytest.approx(expected, rel=1e-4)


def test_a_wrong_batch_axis_is_named():
    model = replace(TORCH_MODEL, initial=lambda w, seen: seen[None])
    message = r"initial returned float32\[1, 3, 20\], but .* with the leading axes \[3\]"
    with pytest.raises(opf.InputError, match=message):
        full_f(model, TENSORS)


def test_a_changed_torch_model_is_not_resumed(tmp_path, no_figures):
    def sweep(bound):
        model = replace(
            TORCH_MODEL, step=lambda w, s, a: TORCH_MODEL.step(w, s, a).clamp(max=bound)
        )
        opf.sweep({"a": TENSORS}, EPISODES, model=model, out=tmp_path, controls=False)
        return len(list((tmp_path / "parts").iterdir()))

    assert [sweep(2.0), sweep(2.0), sweep(3.0)] == [1, 1, 2]
