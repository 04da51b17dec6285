"""A Torch model gives what the same weights give as a JAX model, or as latents."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import opf_jax as opf
from tests.helpers import values
from tests.own import twins
from tests.own.twins import JAX_MODEL, SQUARES

torch = pytest.importorskip("torch")
EPISODES, WEIGHTS = twins.episodes(), twins.weights()
TORCH_MODEL, TENSORS = twins.torch_twin(), twins.as_tensors(WEIGHTS)


def test_every_number_agrees_with_the_jax_model():
    plan = opf.make_plan(EPISODES, resamples=50, chunk=16)
    ours, theirs = (
        jax.device_get(opf.evaluate(model, params, EPISODES, plan, functionals=[SQUARES]))
        for model, params in ((JAX_MODEL, WEIGHTS), (TORCH_MODEL, TENSORS))
    )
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


def test_a_step_that_works_in_place_changes_nothing():
    model = replace(TORCH_MODEL, step=lambda w, s, a: s.copy_(TORCH_MODEL.step(w, s, a)))
    found, expected = (opf.score(TENSORS, EPISODES, model=own) for own in (model, TORCH_MODEL))
    assert (found["metrics"], found["curve"]) == (expected["metrics"], expected["curve"])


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
