"""`--play-offline` as a user meets it, on a task whose true equations are known."""

import csv
import shutil
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import opf_jax as opf
from opf_jax.jobs import offline_play as job
from opf_jax.offline_play import fitting, playing
from opf_jax.render.terminal import show
from tests.helpers import codes, messages
from tests.offline_play import cart

MODEL = opf.WorldModel(**cart.functions(jnp))
TWINS = cart.weights(mirrored=-1, true=1)
QUICK = {"play_offline": True, "metric": "play_score", "controls": False, "resamples": 200}


@pytest.fixture(scope="module", autouse=True)
def _short_fit():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "BATCHES", 100)
        patch.setattr(playing, "CANDIDATES", 8)
        patch.setattr("opf_jax.render.page.save_figures", lambda *_: {})
        patch.setattr("opf_jax.jobs.sweep.keep_worst_moment", lambda *_: None)
        yield


def sweep(out, weights=TWINS, episodes=None, model=MODEL, **options):
    options = QUICK | {"plan_horizon": 4} | options
    return opf.sweep(weights, episodes or cart.episodes(), model=model, out=out, **options)


def scores(results, metric="play_score"):
    return {row["name"]: row["metrics"][metric]["value"] for row in results["checkpoints"]}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    out = tmp_path_factory.mktemp("offline")
    return out, sweep(out, cart.weights(mirrored=-1, true=1, blind=0))


@pytest.fixture
def out(first, tmp_path, monkeypatch):
    """A folder that has the simulator already, and so needs no other."""
    monkeypatch.setattr(job, "fit_simulator", None)
    return shutil.copytree(first[0], tmp_path / "out")


def test_the_true_equations_outscore_their_mirrored_twin(first):
    folder, results = first
    assert results["ranking"] == ["true", "blind", "mirrored"]
    assert results["shortlist"] == ["true"]
    logged = cart.episodes(count=2000)
    random_return = (logged.reward * (np.arange(cart.LIMIT) < logged.length[:, None])).sum(1).mean()
    assert scores(results)["blind"] == pytest.approx(random_return, rel=0.2)
    rows = {row["name"]: row for row in csv.DictReader((folder / "results.csv").open())}
    low, value, high = (float(rows["true"][f"play_score{end}"]) for end in ("_low", "", "_high"))
    assert float(rows["blind"]["play_score_high"]) < low < value < high < cart.LIMIT
    assert all(row["difference_to_best"]["value"] >= 0 for row in results["checkpoints"])
    assert "inferred_ends" in codes(results)
    assert "unused_option" not in codes(results)


def test_the_score_is_no_return_and_points_to_a_race(first):
    folder, results = first
    assert not any("return" in row for row in results["checkpoints"])
    assert "--race" in results["verdict"]["next_steps"][0]
    assert "no estimate of the return" in " ".join(show("sweep", results).split())
    assert "cannot rule" not in show("sweep", results)
    assert "no estimate of the return" in (folder / "report.html").read_text()


def test_a_rerun_plays_only_what_has_changed(first, out, computed):
    results = sweep(out)
    assert computed == []
    assert scores(results).items() <= scores(first[1]).items()
    shorter = sweep(out, steps=12, plan_candidates=9)
    assert computed == ["mirrored", "true"]
    assert scores(shorter)["true"] < 12
    assert "--plan-candidates" in messages(shorter, "unused_option")


def test_a_stored_sweep_is_ranked_and_judged_with_higher_as_better(first, out):
    assert opf.report(out, metric="full_f")["metric"] == "full_f"
    results = opf.report(out, metric="play_score", returns={"true": 9, "blind": 5, "mirrored": 1})
    assert results["ranking"] == first[1]["ranking"]
    assert results["shortlist"] == ["true"]
    tracking = results["spearman"]["play_score"]
    assert (tracking["value"], tracking["return_lost"]["top_1"]) == (1, 0)
    assert "copy_r2" not in results["spearman"]
    assert opf.stats(out, "return")["spearman"]["play_score"]["value"] == 1
    study = opf.study(out, metric="play_score", resamples=100)
    assert study["higher_is_better"]
    assert study["methods"][0]["name"] == "true"


@pytest.mark.example
def test_a_torch_model_with_memory_gets_its_jax_twins_score(first, out):
    torch = pytest.importorskip("torch")
    memory = {"initial": lambda w, seen: seen, "update": lambda w, state, action, seen: seen}
    model = opf.TorchWorldModel(**cart.functions(torch), **memory)
    weights = {name: {"gain": torch.tensor(w["gain"])} for name, w in TWINS.items()}
    found, expected = scores(sweep(out, weights, model=model)), scores(first[1])
    assert found == pytest.approx({name: expected[name] for name in TWINS}, rel=1e-2)


def test_a_policy_is_copied_unless_it_is_noise(out):
    by_policy = scores(sweep(out, planner=False, plan_horizon=None))
    assert by_policy["true"] > 2 * by_policy["mirrored"]

    def policy(w, state):
        scrambled = jnp.int32(1e4 * jnp.abs(state[0])) % 3
        return jnp.where(w["gain"] > 0, MODEL.policy(w, state), scrambled)

    model = replace(MODEL, reward=None, policy=policy)
    results = sweep(out, model=model)
    assert scores(results) == {"mirrored": None, "true": by_policy["true"]}
    assert "poor_copy" in codes(results["checkpoints"][0])
    assert "no checkpoint plans" in messages(results, "unused_option")
    results = sweep(out, cart.weights(a=-1, b=-2, true=1), model=model)
    assert {"poor_copies", "other_metric"} <= codes(results)
    assert results["metric"] == "full_f"


def test_a_race_is_entered_in_the_order_of_play_score(out):
    weights = cart.weights(a=-0.01, b=-0.02, c=4, d=5)
    results = sweep(out, weights, planner=False, plan_horizon=None, task=cart.make_env, race=6)
    assert max(scores(results, "full_f").items(), key=lambda row: row[1])[0] == "d"
    assert {entrant["name"] for entrant in results["race"]["entrants"]} == {"c", "d"}


def test_screening_leaves_every_checkpoint_its_play(first, out):
    results = sweep(out, screen=True)
    assert scores(results).items() <= scores(first[1]).items()
    assert "--screen had no effect" in messages(results, "unused_option")


@pytest.mark.example
def test_an_array_job_gives_the_scores_of_one_process(first, out):
    for file in out.glob("parts/playing-offline-*"):
        file.unlink()
    assert scores(sweep(out, array=1, cluster="local")).items() <= scores(first[1]).items()


@pytest.mark.example
def test_dreamers_policy_is_copied(data, tmp_path):
    run, episodes = data / "dreamerv3/cartpole", data / "dreamerv3/cartpole_episodes.npz"
    results = opf.sweep(run, episodes, out=tmp_path, **QUICK)
    assert results["metric"] == "play_score"
    assert results["best"] != results["checkpoints"][0]["name"]


def test_diverged_checkpoints_have_no_score_and_keep_no_poor_player(out):
    results = sweep(out, TWINS | cart.weights(diverged=np.nan, exploded=np.inf))
    assert scores(results)["diverged"] is None
    assert results["shortlist"] == ["true"]
    assert results["verdict"]["conclusive"]


def test_a_shared_highest_score_is_called_a_tie(first, out):
    weights = cart.weights(a=2, b=1, mirrored=-1)  # The policy reads only the gain's sign.
    results = sweep(out, weights, planner=False, plan_horizon=None)
    assert results["shortlist"] == ["b", "a"]
    assert results["verdict"]["keep"][1].endswith("ordered by full_f: b, a.")
    assert "ordered by full_f" not in " ".join(first[1]["verdict"]["keep"])


@pytest.mark.example
def test_a_study_notices_planners_with_different_discounts(out):
    def study():
        return opf.study([before, out], metric="play_score", resamples=100)

    sweep(out, cart.weights(true=1), task="cart")
    before = shutil.copytree(out, out.with_name("before"))
    sweep(out, cart.weights(other=2), task="cart")
    assert "different_episodes" not in codes(study())
    sweep(out, cart.weights(other=2), task="cart", discount=0.5)
    assert "different_episodes" in codes(study())


@pytest.mark.example
def test_continuous_actions_are_searched_within_their_range(tmp_path):
    model = opf.WorldModel(**cart.functions(jnp, is_discrete=False))
    sizes = {"plan_candidates": 16, "plan_iterations": 2}
    results = sweep(tmp_path, episodes=cart.episodes(is_discrete=False), model=model, **sizes)
    assert results["settings"]["offline_play"]["actions"] == "continuous"
    assert scores(results)["true"] > 0.85 * cart.LIMIT > 2 * scores(results)["mirrored"]


def test_a_simulator_of_noise_ranks_nothing(tmp_path):
    episodes = cart.episodes()
    noise = np.random.default_rng(0).normal(size=episodes.obs.shape)
    results = sweep(tmp_path, episodes=episodes._replace(obs=noise))
    assert "predicting no change" in messages(results, "poor_simulator")
    assert "cut short" in messages(results, "inferred_ends")
    assert results["metric"] == "full_f"
    assert not any("play_score" in row["metrics"] for row in results["checkpoints"])


EPISODES = cart.episodes()
FRAMES = np.random.default_rng(0).integers(256, size=(48, cart.LIMIT + 1, 4, 4, 3), dtype=np.uint8)
OF_PIXELS = replace(MODEL, reads_pixels=True, encode=lambda w, frame: frame[0, 0, :2] / 255)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"episodes": EPISODES._replace(reward=None)}, "no rewards"),
        ({"episodes": EPISODES._replace(obs=None, pixels=FRAMES)}, "only frames"),
        ({"episodes": EPISODES._replace(pixels=FRAMES), "model": OF_PIXELS}, "given images"),
        ({"episodes": EPISODES._replace(reward=0 * EPISODES.reward)}, "same rewards"),
        ({"episodes": EPISODES._replace(action=0 * EPISODES.action)}, "never changes"),
        (
            {"episodes": EPISODES._replace(action=np.int64(99 * EPISODES.reward))},
            "at most 32",
        ),
        ({"episodes": cart.episodes(count=3)}, "at least 4 episodes"),
        ({"model": replace(MODEL, reward=None, policy=None)}, "no `reward` and no `policy`"),
        ({"play_offline": False}, "add --play-offline"),
        ({"weights": "run", "watch": True}, "drop --play-offline"),
    ],
)
def test_what_cannot_play_is_refused_at_once(changes, cause, tmp_path):
    with pytest.raises(opf.InputError, match=cause):
        sweep(tmp_path / "out", **changes)
    assert not (tmp_path / "out").exists()
