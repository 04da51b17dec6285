"""`evaluate_rollouts` on a linear world whose environments reset themselves.

Each model and each set of options takes seconds to compile, so the tests share a few programs.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import opf_jax as opf
from opf_jax.models.in_loop.timeline import Buffer, Timeline
from tests.helpers import codes, compilations
from tests.kernel.linear import ACTIONS, DISCOUNT, HORIZON, MODEL, WIDTH, Reference, world

_, PARAMS = world()
WRONG = PARAMS | {"A": PARAMS["A"] * np.float32(0.9)}
ROWS, ENVIRONMENTS = 120, 6
SCORE_ALONE = {"controls": False, "resamples": 0}
NEXT_STEP = {"autoreset": "next_step", "resamples": 0}


def rollouts(rate, autoreset="same_step", seed=0, world=PARAMS):
    """Return obs, action, reward and done of a world that these parameters predict exactly."""
    rng = np.random.default_rng(seed)
    obs = rng.normal(size=(ROWS, ENVIRONMENTS, WIDTH))
    action = rng.uniform(-1, 1, (ROWS, ENVIRONMENTS, ACTIONS))
    done = rng.random((ROWS, ENVIRONMENTS)) < rate
    reward = np.zeros((ROWS, ENVIRONMENTS))
    resets = np.zeros(ENVIRONMENTS, bool)
    for t in range(ROWS - 1):
        following = obs[t] @ world["A"] + action[t] @ world["B"]
        if autoreset == "next_step":
            resets = done[t - 1] & (t > 0)
            done[t] &= ~resets
        else:
            resets = done[t]
        obs[t + 1] = np.where(resets[:, None], obs[t + 1], following)
        reward[t] = following @ PARAMS["r"]
    return np.float32(obs), np.float32(action), np.float32(reward), done


def scores_of(params, arrays, model=MODEL, **options):
    scores = opf.evaluate_rollouts(model, params, *arrays, discount=DISCOUNT, **options)
    return jax.device_get(scores)


def full_f(*arguments, **options):
    return scores_of(*arguments, **options).metrics["full_f"].value


@jax.jit
def _of_buffer(params, arrays, cursor, full, valid):
    ring = {"cursor": cursor, "full": full, "valid": valid, "time_axis": 1}
    return opf.evaluate_rollouts(MODEL, params, *arrays, discount=DISCOUNT, **ring)


def stored(arrays, cursor=0, full=True, valid=True, params=WRONG):
    """Score rollouts under `jit`, as a ring buffer with the axes [environment, time]."""
    by_environment = [array.swapaxes(0, 1) for array in arrays]
    valid = np.full((ROWS, ENVIRONMENTS), valid).T
    arguments = jax.device_put((params, by_environment, cursor, full, valid))
    return jax.device_get(_of_buffer(*arguments))


def assert_same(found, expected):
    assert found.status.ok
    for name, estimate in expected.metrics.items():
        assert found.metrics[name].value == pytest.approx(float(estimate.value), rel=1e-4), name


@pytest.mark.parametrize(("autoreset", "options"), [("same_step", {}), ("next_step", NEXT_STEP)])
def test_a_perfect_model_scores_zero_at_any_rate_of_resets(autoreset, options):
    for rate in (0, 0.01, 0.1, 0.3):
        arrays = rollouts(rate, autoreset)
        scores = scores_of(PARAMS, arrays, **options)
        assert scores.metrics["full_f"].value < 1e-5
        assert scores.metrics["logged_reward_error"].value < 1e-5
        assert full_f(WRONG, arrays, **options) > 0.1


def test_resets_that_are_marked_a_row_off_are_flagged():
    def message(arrays, **options):
        flags = dict(opf.flags(scores_of(PARAMS, arrays, **options)))
        return flags.get("shifted_resets")

    slow = partial(rollouts, world={"A": 0.95 * np.eye(WIDTH), "B": PARAMS["B"] / 3})
    obs, action, reward, done = same_step = slow(0.04)
    next_step = slow(0.04, "next_step")
    for rate in (0, 0.01, 0.04, 0.3):
        assert message(slow(rate)) is message(rollouts(rate)) is None
    assert message(next_step, **NEXT_STEP) is None
    assert 'autoreset="next_step"' in message(next_step)
    assert "a row before" in message((obs, action, reward, np.roll(done, 1, 0)))
    assert "a row before" in message(same_step, **NEXT_STEP)
    # A contact throws one entry about just before each end, and that is no reset.
    jolted = obs + 1e3 * (done[..., None] & (np.arange(WIDTH) == 0))
    assert message((np.float32(jolted), action, reward, done)) is None


def test_it_matches_float64_on_the_episodes_that_were_cut_on_the_host():
    arrays = rollouts(0.04)
    scores = scores_of(WRONG, arrays)
    episodes = opf.Episodes.from_time_major(*arrays)
    usable = np.flatnonzero(episodes.length >= HORIZON)
    anchors = np.array([(e, t) for e in usable for t in range(episodes.length[e] - HORIZON + 1)])
    evaluated = usable[scores.episodes[scores.episodes >= 0]]
    assert abs(2 * len(evaluated) - len(usable)) <= 1
    assert scores.units == len(evaluated)

    truth = Reference(episodes, WRONG, "episode", evaluated=evaluated)
    predicted, true = truth.predicted(), truth.true()
    for name, value in truth.metrics(predicted, true).items():
        assert scores.metrics[name].value == pytest.approx(value, rel=1e-4)
    persistence = truth.metrics(truth.true(0), true)["full_f"]
    assert scores.metrics["persistence.full_f"].value == pytest.approx(persistence, rel=1e-4)
    first_step = truth.metrics(truth.predicted(1), truth.true(1))["full_f"]
    assert scores.curve["full_f"][0] == pytest.approx(first_step, rel=1e-4)

    rng, count = np.random.default_rng(1), len(evaluated)
    rows = [np.flatnonzero(truth.e == episode) for episode in evaluated]
    draws = (
        np.concatenate([rows[i] for i in rng.integers(count, size=count)]) for _ in range(1000)
    )
    spread = np.log([truth.metrics(predicted[at], true[at])["full_f"] for at in draws]).std()
    reach = stats.t.ppf(0.975, count - 1) * np.sqrt(count / (count - 1)) * spread
    value, _, high = scores.metrics["full_f"]
    assert 0.9 * reach < np.log(high / value) < 1.6 * reach
    assert np.log(scores.resampled["full_f"]).std() == pytest.approx(spread, rel=0.15)
    truth.e, truth.t = anchors.T
    of_all = truth.metrics(truth.predicted(), truth.true())["latent_mse"]
    assert scores.all_episodes["latent_mse"][0] == pytest.approx(of_all, rel=0.02)


def test_a_sample_of_the_anchors_estimates_the_same():
    arrays = rollouts(0.04)
    sampled = scores_of(WRONG, arrays, anchors=300, control_anchors=80, resamples=0)
    assert sampled.sample.num_valid.evaluated == 150
    subset = sampled.metrics["subset.full_f"].value
    assert subset == pytest.approx(sampled.metrics["full_f"].value, rel=0.1)
    assert sampled.metrics["full_f"].value == pytest.approx(full_f(WRONG, arrays), rel=0.1)


def test_part_filled_and_wrapped_buffers_need_one_compilation():
    arrays = rollouts(0.04)
    wrapped = [np.roll(array, 47, axis=0) for array in arrays]
    assert_same(stored(wrapped, 47, True), scores_of(WRONG, arrays))
    unwritten = [array.copy() for array in arrays]
    for array in unwritten[:3]:
        array[80:] = np.nan
    obs, action, reward, done = arrays
    expected = scores_of(WRONG, (obs, action, reward, done | (np.arange(ROWS) >= 79)[:, None]))
    with compilations("jaxpr_trace") as seen:
        found, empty = stored(unwritten, 80, False), stored(unwritten, 0, False)
    assert not seen
    assert_same(found, expected)
    assert found.sample.fingerprint != stored(wrapped, 47, True).sample.fingerprint
    assert np.isnan(empty.metrics["full_f"].value)
    assert [flag.code for flag in opf.flags(empty)] == ["too_few_episodes"]


@pytest.mark.parametrize("marked_by", ["cursor", "valid"])
def test_a_cursor_or_a_mask_alone_leaves_rows_out(marked_by):
    obs, action, reward, done = rollouts(0.04)
    row = np.arange(ROWS)[:, None].repeat(ENVIRONMENTS, 1)
    marks = (None, 80, False) if marked_by == "cursor" else (row < 80, None, None)
    buffer = jax.device_put(Buffer(obs, action, reward, done, None, *marks))
    leads_on = jax.jit(lambda buffer: Timeline(buffer, 0, "same_step").leads_on)(buffer)
    np.testing.assert_array_equal(jax.device_get(leads_on).T, ~done & (row < 79))


def test_three_episodes_give_a_score_without_an_interval():
    scores = stored(rollouts(0), valid=np.arange(ENVIRONMENTS) < 3)
    value, low, _ = scores.metrics["full_f"]
    assert value > 0.1 and np.isnan(low)
    assert "no_interval" in [flag.code for flag in opf.flags(scores)]


def test_under_scan_cond_and_vmap():
    seeds = [rollouts(rate, seed=seed) for seed, rate in enumerate((0.02, 0.2))]

    def train(params, arrays):
        def log():
            scores = opf.evaluate_rollouts(MODEL, params, *arrays, **SCORE_ALONE)
            return opf.scalars(scores)["opf/full_f"]

        def step(_, number):
            return None, jax.lax.cond(number % 2 == 1, log, lambda: jnp.float32(-1))

        return jax.lax.scan(step, None, jnp.arange(2))[1]

    stacked = jax.device_put((WRONG, jax.tree.map(lambda *x: np.stack(x), *seeds)))
    found = jax.device_get(jax.jit(jax.vmap(train, (None, 0)))(*stacked))
    np.testing.assert_allclose(found, [[-1, full_f(WRONG, seed)] for seed in seeds], rtol=1e-4)


def _advance(p, z, a):
    return z @ p["A"] + a @ p["B"]


def _observe(p, embeddings, actions):
    def advance(z, action):
        return (_advance(p, z, action),) * 2

    return jnp.concatenate([embeddings[:1], jax.lax.scan(advance, embeddings[0], actions)[1]])


@pytest.mark.parametrize(
    "fields",
    [
        {"initial": lambda p, seen: seen, "update": lambda p, z, a, seen: _advance(p, z, a)},
        {"observe": _observe},
    ],
    ids=["update", "observe"],
)
def test_memory_begins_anew_with_each_episode(fields):
    """These models see only an episode's first frame, so a missed reset loses the true state."""
    arrays = rollouts(0.04)
    reckoning = replace(MODEL, step=lambda p, z, a: 0.9 * z @ p["A"] + a @ p["B"], **fields)
    found = full_f(PARAMS, arrays, reckoning, **SCORE_ALONE)
    assert found == pytest.approx(full_f(WRONG, arrays), rel=1e-4)


def test_stacked_frames_stay_within_their_episode():
    obs, action, reward, done = rollouts(0.1)
    episode = np.float32(np.cumsum(np.roll(done, 1, 0) & (np.arange(ROWS) > 0)[:, None], 0))

    def encode(p, stack):
        return stack["obs"][-1] + (stack["episode"][-1] - stack["episode"][0])

    stacking = replace(MODEL, encode=encode, frame_stack=3)
    arrays = ({"obs": obs, "episode": episode}, action, reward, done)
    assert full_f(PARAMS, arrays, stacking, **SCORE_ALONE) < 1e-5


def _simnorm(x):
    return jax.nn.softmax(x.reshape(-1, 4)).ravel()


SIMNORM = opf.WorldModel(
    encode=lambda p, obs: _simnorm(obs @ p["encoder"]),
    step=lambda p, z, a: _simnorm(z @ p["A"] + a @ p["B"]),
    heads=lambda p, z: {"reward": z @ p["r"], "value": z @ p["v"]},
    reward=lambda p, z, a, reached: reached @ p["r"],
)
FRESH = PARAMS | {"v": 0 * PARAMS["v"]}  # TD-MPC2's heads begin at zero.


def _of_rollouts(model, params, arrays):
    return opf.evaluate_rollouts(model, params, *arrays)


@pytest.mark.parametrize("through", ["evaluate", "evaluate_rollouts"])
def test_gradients_are_finite_and_right(through):
    arrays = rollouts(0.04)
    evaluate, data = _of_rollouts, (arrays,)
    if through == "evaluate":
        episodes = opf.Episodes.from_time_major(*arrays)
        evaluate, data = opf.evaluate, (episodes, opf.make_plan(episodes, probe="ridge"))

    @jax.jit
    @jax.value_and_grad
    def differentiated(params, *data):
        return evaluate(SIMNORM, params, *data).metrics["full_f"].value

    def at(params):
        with jax.debug_nans(True):
            return jax.device_get(differentiated(*jax.device_put((params, *data))))

    _, gradient = at(FRESH)
    assert all(np.isfinite(leaf).all() for leaf in gradient.values())
    assert gradient["encoder"].any()
    step = np.float32(0.01) * gradient["B"] / np.linalg.norm(gradient["B"])
    higher, lower = (at(FRESH | {"B": FRESH["B"] + sign * step})[0] for sign in (1, -1))
    assert (higher - lower) / 2 == pytest.approx((gradient["B"] * step).sum(), rel=0.02)


def test_debug_nans_has_nothing_to_find_unless_the_model_gives_nan():
    arrays = rollouts(0.04)
    with jax.debug_nans(True):
        assert np.isnan(stored(arrays).metrics["effective_rank"].low)
        assert opf.scalars(scores_of(FRESH, arrays))["opf/ok"] == 1
    broken = stored(arrays, params=WRONG | {"B": WRONG["B"] * np.float32(np.nan)})
    assert any(np.isnan(leaf).any() for leaf in jax.tree.leaves(broken.metrics))


def test_scalars_and_flags():
    scores = scores_of(WRONG | {"B": 0 * WRONG["B"]}, rollouts(0.04))
    flat = opf.scalars(scores, "wm/")
    assert {type(value) for value in flat.values()} == {float}
    assert [flat[f"wm/full_f{end}"] for end in ("", "_low", "_high")] == [*scores.metrics["full_f"]]
    assert flat["wm/full_f_persistence"] == scores.metrics["persistence.full_f"].value
    assert "ignores_actions" in [flag.code for flag in opf.flags(scores)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"done": np.zeros(ROWS)}, "done must have the axes"),
        ({"reward": np.zeros((ROWS, ENVIRONMENTS, 1))}, "reward needs the axes"),
        ({"obs": np.zeros((ROWS + 2, ENVIRONMENTS, WIDTH))}, "obs must begin"),
        ({"cursor": 3}, "both cursor and full"),
        ({"time_axis": 1, "horizon": 6}, "check time_axis"),
        ({"anchors": 10**6}, "between 4 and 65,536"),
        ({"autoreset": "later"}, "'same_step', 'next_step'"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arrays = dict(zip(("obs", "action", "reward", "done"), rollouts(0), strict=True))
    with pytest.raises(opf.InputError, match=message):
        opf.evaluate_rollouts(MODEL, PARAMS, **arrays | change)


class TestReport:
    @pytest.fixture(autouse=True)
    def _on_the_host(self, no_figures):
        with jax.transfer_guard("allow"):
            yield

    @staticmethod
    def curve(seeds):
        return {
            step: scores_of(PARAMS | {"A": PARAMS["A"] * scale}, rollouts(0.04, seed=seed))
            for step, scale, seed in zip((100, 200, 300), (0.7, 0.8, 0.95), seeds, strict=True)
        }

    def test_scores_become_a_sweep(self, tmp_path):
        named = self.curve([0, 0, 0])
        results = opf.report(named, out=tmp_path, returns={100: 1.0, 200: [2, 4], 300: 9})
        assert (results["best"], results["shortlist"]) == ("300", ["300"])
        assert results["spearman"]["full_f"]["value"] == pytest.approx(-1)
        middle = results["checkpoints"][1]
        assert (middle["step"], middle["return"], middle["return_error"]) == (200, 3, 1)
        np.testing.assert_allclose(
            middle["metrics"]["full_f"]["ci"], named[200].metrics["full_f"][1:], 1e-6
        )
        assert len(middle["episodes"]["full_f"]) == named[200].units
        assert opf.report(tmp_path)["verdict"] == results["verdict"]

    def test_scores_on_changing_data_get_no_verdict(self, tmp_path):
        results = opf.report(self.curve([0, 0, 1]), out=tmp_path)
        assert [flag["code"] for flag in results["flags"]] == ["different_episodes"]
        assert not results["verdict"]["conclusive"]
        assert "lowest error" not in str(results["verdict"])

    def test_other_observations_under_the_same_actions_get_no_verdict(self, tmp_path):
        obs, *rest = rollouts(0.04)
        named = {scale: scores_of(WRONG, (scale * obs, *rest)) for scale in (1, 3)}
        assert "different_episodes" in codes(opf.report(named, out=tmp_path))

    def test_stacked_scores_are_refused(self, tmp_path):
        stacked = jax.tree.map(lambda *x: np.stack(x), *self.curve([0, 0, 0]).values())
        with pytest.raises(opf.InputError, match="stacked"):
            opf.report({"all": stacked}, out=tmp_path)
