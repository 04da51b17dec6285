import csv
import shutil
from functools import partial

import huggingface_hub
import jax
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.agents.agent import Acting, Seen, Spec
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.architectures.tdmpc2 import model as tdmpc2
from opf_jax.data.recording import dummy_episode
from opf_jax.data.tasks import NEWT_TASKS, discount_of
from opf_jax.kernel.choices import PlanSizes
from tests.architectures.stepping import rollout
from tests.helpers import codes, edited, read_weights, save_torch, state_dict

QUICK = {"plan_candidates": 16, "plan_iterations": 1}


@pytest.fixture
def single(data):
    return data / "newt" / "single_task.pt"


@pytest.fixture
def soup(data):
    return data / "newt" / "multitask.pt"


def spec_of(task, obs, actions):
    return Spec(task, np.ones(obs, np.float32), -np.ones(actions), np.ones(actions), 2)


def load(path, task=None, recorded=None, widths=(17, 6)):
    return BuiltInLoader(task).load(path, dummy_episode(spec_of(recorded, *widths), None))


def copied(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(source, target)


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, 0, 1), out_axes=-1)
@jax.default_matmul_precision("highest")
def outputs(config, params, obs, actions):
    model, call = tdmpc2.world_model(config), partial(tdmpc2.apply, config)
    start = model.encode(params, obs)
    z = jax.numpy.vstack([start, rollout(model, params, start, actions)])
    mean, heads = model.policy(params, z), model.heads(params, z)
    return {
        "z0": start,
        "z_roll": z[1:],
        "reward": model.reward(params, z[:-1], actions, None),
        "pi_mean": mean,
        "pi_log_std": call("gaussian", params, z)[1],
        "q": jax.numpy.stack([call("q", params, z, mean, k) for k in range(config.num_q)], 1),
        "head_reward": heads["reward"],
        "head_value": heads["value"],
    }


@pytest.mark.parametrize("converted", [False, True], ids=["direct", "converted"])
@pytest.mark.parametrize(
    ("name", "task"),
    [("single_task", "cheetah-run"), ("multitask", "cheetah-run"), ("multitask", "reacher-easy")],
)
def test_outputs_match_upstream(data, tmp_path, name, task, converted):
    path, file = data / "newt" / f"{name}.pt", np.load(data / "newt" / f"{name}_golden.npz")
    golden = {key.removeprefix(f"{task}/"): file[key] for key in file if key.startswith(task)}
    if converted:
        opf.convert(path, path := tmp_path / "flax")
    _, params = opf.load_model(path, task=task)
    config = read_weights(path).config.networks
    found = outputs(config, params, golden.pop("obs"), golden.pop("actions"))
    assert found.keys() == golden.keys()
    for key, expected in golden.items():
        has_features = key in ("z0", "z_roll", "pi_mean", "pi_log_std")
        value = np.swapaxes(found[key], -1, -2) if has_features else found[key]
        np.testing.assert_allclose(value, expected, atol=1e-4, rtol=1e-4, err_msg=key)


def test_the_task_table_is_upstreams(data):
    rows = list(csv.DictReader((data / "newt" / "tasks.csv").read_text().splitlines()))
    assert list(NEWT_TASKS) == [row["task"] for row in rows]
    assert list(map(discount_of, NEWT_TASKS)) == [float(row["discount"]) for row in rows]


def test_each_task_has_its_own_actions_and_discount(soup):
    checkpoint = load(soup, "og-antball", widths=(42, 8))
    assert (checkpoint.params["action_mask"].sum(), checkpoint.discount) == (8, 0.975)
    assert checkpoint.flags == ()


def test_a_multitask_model_takes_the_task_of_the_episodes_or_asks_for_one(soup):
    named, recorded = load(soup, "cheetah-run"), load(soup, recorded="cheetah-run")
    jax.tree.map(np.testing.assert_array_equal, named.params, recorded.params)
    with pytest.raises(opf.InputError, match="holds 200 tasks; choose one with --task"):
        load(soup)
    with pytest.raises(opf.InputError, match=r"has no task.*such as walker-walk-backward,"):
        load(soup, "walker-walk-backwards")
    with pytest.raises(opf.InputError, match=r"obs has width 17, but .* takes 24"):
        load(soup, "walker-walk")


def test_a_model_that_was_tuned_on_one_task_needs_no_task(soup, tmp_path):
    state = state_dict(soup)
    for table in ("module._task_emb.weight", "module._action_masks"):
        state[table][:] = state[table][3]
    tuned = load(save_torch(tmp_path / "tuned.pt", state))
    jax.tree.map(np.testing.assert_array_equal, tuned.params, load(soup, "cheetah-run").params)


@pytest.mark.parametrize(
    ("place", "task"),
    [
        ("logs/walker-walk/1/default/models/10_000_000.pt", "walker-walk"),
        ("cartpole-balance-sparse-2.pt", "cartpole-balance-sparse"),
        ("pygame-point-maze-var1.pt", "pygame-point-maze-var1"),
        ("walker-walk/mine.pt", None),
    ],
)
def test_a_single_task_is_read_from_the_path_and_kept(single, tmp_path, place, task):
    opf.convert(copied(single, tmp_path / place), tmp_path / "flax")
    assert read_weights(tmp_path / "flax").config.task == task


def test_padding_hides_no_other_task(single, tmp_path):
    def flagged(*arguments, **keywords):
        return [flag.code for flag in load(*arguments, **keywords).flags]

    assert flagged(single) == ["assumed_setting"]
    assert flagged(single, "cheetah-run") == []
    walker = copied(single, tmp_path / "walker-walk.pt")
    assert flagged(walker, recorded="walker-walk", widths=(24, 6)) == []
    assert flagged(walker, recorded="walker-run", widths=(24, 6)) == ["task_mismatch"]
    assert flagged(walker, "walker-run", widths=(24, 6)) == ["task_mismatch"]
    for path, widths in [(walker, (17, 6)), (single, (6, 2)), (single, (129, 6))]:
        with pytest.raises(opf.InputError, match="has width"):
            load(path, widths=widths)
        with pytest.raises(opf.InputError, match="of widths"):
            BuiltInLoader().agent(path, Acting(spec_of("other", *widths), 1))


def test_neither_is_read_as_the_other(data, single, soup, tmp_path):
    older = data / "tdmpc2" / "single_new.pt"
    found = [read_weights(path).architecture for path in (single, soup, older)]
    assert found == ["newt", "newt", "tdmpc2"]
    newt, tdmpc = state_dict(single), state_dict(older)
    without_q = {name: x for name, x in newt.items() if not name.startswith("_Qs.online")}
    both_qs = newt | {name: x for name, x in tdmpc.items() if name.startswith("_Qs")}
    for state in (without_q, both_qs, {"model": tdmpc, "other": newt}):
        with pytest.raises(opf.InputError):
            read_weights(save_torch(tmp_path / "model.pt", state))


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("_encoder.state.0.weight", np.zeros((20, 896), "f"), "DINOv2"),
        ("_encoder.state.0.weight", np.zeros((20, 64), "f"), "architecture differs"),
        ("_action_masks", np.eye(16, dtype="f"), "not ones followed by zeros"),
        ("_action_masks", np.tri(16, dtype="f"), "it has 16 tasks"),
        ("_termination.0.weight", np.zeros((2, 2), "f"), "has no place"),
    ],
)
def test_what_cannot_be_run_is_refused(single, tmp_path, name, tensor, message):
    with pytest.raises(opf.InputError, match=message):
        read_weights(save_torch(tmp_path / "model.pt", state_dict(single) | {name: tensor}))


def test_files_on_the_hub(single, soup, tmp_path, monkeypatch):
    copied(single, tmp_path / "cheetah-run.pt")
    copied(soup, tmp_path / "soup-20M.pt")
    asked = []

    def download(repo, allow_patterns, **_):
        asked.append((repo, allow_patterns[0]))
        return str(tmp_path)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert read_weights("hf://nicklashansen/newt/cheetah-run.pt").config.task == "cheetah-run"
    _, params = opf.load_model("hf://nicklashansen/newt/soup-20M.pt", task="reacher-easy")
    assert params["action_mask"].sum() == 2
    assert asked == [("nicklashansen/newt", name) for name in ("cheetah-run.pt", "soup-20M.pt")]


def test_the_planner_keeps_to_its_tasks_actions(soup):
    acting = Acting(spec_of("reacher-easy", 6, 2), 1, sizes=PlanSizes(None, 16, 1))
    agent = BuiltInLoader().agent(soup, acting)
    keys = jax.random.split(jax.random.key(0), 1)
    actions, memory = agent.act(agent.params, agent.init(1), Seen(np.ones((1, 6), "f")), keys, 0)
    assert actions.shape == (1, 2)
    assert memory.mean[..., :2].all()
    assert not memory.mean[..., 2:].any()


def test_a_run_is_swept_and_raced(single, tmp_path, short_episodes, short_cheetah, no_figures):
    models = tmp_path / "logs/cheetah-run/1/default/models"
    copied(single, models / "10_000_000.pt")
    edited(single, models / "0.pt", _dynamics__0__weight=0.5)
    results = opf.sweep(
        models, short_episodes, out=tmp_path / "out", task="cheetah-run", race=6, controls=False,
        **QUICK,
    )  # fmt: skip
    assert [row["step"] for row in results["checkpoints"]] == [0, 10_000_000]
    assert {row["settings"]["architecture"] for row in results["checkpoints"]} == {"newt"}
    assert len(results["race"]["entrants"]) == 2
    assert not codes(results) & {"did_not_race", "unused_option"}
