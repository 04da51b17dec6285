import subprocess
import sys
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import opf_jax as opf
from opf_jax.models import jax_runner
from tests.helpers import compilations
from tests.kernel.linear import DISCOUNT, HORIZON, MODEL, WIDTH, Reference, world
from tests.kernel.on_host import plan_on_host, score_on_host

EPISODES, PARAMS = world()


def plan_for(episodes=EPISODES, **options):
    return plan_on_host(episodes, **{"resamples": 100, "chunk": 50} | options)


def scores_of(params=PARAMS, episodes=EPISODES, model=MODEL, functionals=(), **options):
    plan = plan_for(episodes, **options)
    return score_on_host(model, params, episodes, plan, functionals, DISCOUNT)


def positions_of(plan, frame_ids):
    """Find the evaluation anchors that start at these frames."""
    starts = plan.evaluated.start.tolist()
    return np.array([starts.index(frame_id) for frame_id in frame_ids[: plan.num_controlled]])


def partners_of(plan):
    return positions_of(plan, plan.control_anchors.shuffled_from)


def assert_metrics(scores, expected, prefix="", rtol=1e-4):
    for name, value in expected.items():
        assert scores.metrics[prefix + name].value == pytest.approx(value, rel=rtol), name


@pytest.mark.parametrize("protocol", ["episode", "paper"])
def test_metrics_and_controls_match_float64(protocol):
    scores, truth = scores_of(protocol=protocol), Reference(EPISODES, PARAMS, protocol)
    other = partners_of(plan_for(protocol=protocol))
    assert (other != np.arange(len(other))).all()
    assert_metrics(scores, truth.metrics(truth.predicted(), truth.true()))
    assert_metrics(scores, truth.metrics(truth.true(0), truth.true()), "persistence.")
    assert_metrics(
        scores, truth.metrics(truth.predicted(actions_of=other), truth.true()), "shuffled_actions."
    )
    logged = [
        truth.predicted(k + 1) @ truth.p["r"] - EPISODES.reward[truth.e, truth.t + k]
        for k in range(HORIZON)
    ]
    rank = np.exp(stats.entropy(truth.singular))
    assert_metrics(
        scores, {"logged_reward_error": np.sqrt(np.mean(np.square(logged))), "effective_rank": rank}
    )
    for step in range(1, HORIZON + 1):
        for prefix, predicted in (("", truth.predicted(step)), ("persistence.", truth.true(0))):
            for name, value in truth.metrics(predicted, truth.true(step)).items():
                assert scores.curve[prefix + name][step - 1] == pytest.approx(value, rel=1e-4)
    anchors = np.bincount(truth.e)[scores.episodes]
    pooled = np.sqrt(np.average(scores.episode_errors["full_f"] ** 2, weights=anchors))
    assert pooled == pytest.approx(scores.metrics["full_f"].value, rel=1e-5)


def test_the_papers_intervals_match_a_loop_over_the_resamples():
    scores, truth = scores_of(protocol="paper"), Reference(EPISODES, PARAMS, "paper")
    counts, predicted = plan_for(protocol="paper").counts, truth.predicted()
    assert (counts.sum(1) == counts.shape[1]).all()
    draws = [truth.metrics(predicted, truth.true(), weights=row[truth.unit]) for row in counts]
    for name in draws[0]:
        resampled, (_, *ci) = np.array([draw[name] for draw in draws]), scores.metrics[name]
        rtol = 5e-2 if name == "kernel_divergence" else 1e-4  # its σ enter to first order
        np.testing.assert_allclose(scores.resampled[name], resampled, rtol=rtol)
        np.testing.assert_allclose(ci, np.percentile(resampled, [2.5, 97.5]), rtol=rtol)
    assert not scores.all_episodes


def test_the_episode_intervals_follow_their_rule_in_float64():
    scores, truth = scores_of(), Reference(EPISODES, PARAMS, "episode")
    plan = plan_for()
    predicted, true = truth.predicted(), truth.true()

    def directions(latents, weights=None):  # All 20 directions are among the leading 32.
        return np.linalg.eigh(np.cov(latents.T, aweights=weights))[1][:, -16:]

    everything = truth.z[plan.frames.at(plan.all_episodes.end)]
    assert len(everything) == 12 * (41 - HORIZON)
    fit, fit_unit = everything[len(true) :], plan.all_episodes.unit[len(true) :] - 6
    refits = [
        truth.metrics(predicted, true, directions(fit, row[fit_unit]))
        for row in plan.all_episodes.refit_counts
    ]
    draws = [truth.metrics(predicted, true, weights=row[truth.unit]) for row in plan.counts]
    values = truth.metrics(predicted, true)

    anchors = plan.rolled_out
    assert np.bincount(anchors.unit, anchors.weight) == pytest.approx([41 - HORIZON] * 12)
    truth.e, truth.t = plan.frames.at(anchors.start)
    assert set(truth.e[len(true) :]) == set(truth.fit_anchors[:, 0])
    both = (truth.predicted(), truth.true(), directions(everything))
    pooled_values, *pooled_draws = (
        truth.metrics(*both, weights=row[anchors.unit] * anchors.weight)
        for row in [np.ones(12), *plan.all_episodes.counts]
    )

    def ends(name, value, resamples, units):
        variance = sum(np.log([row[name] for row in x]).var(ddof=1) for x in (resamples, refits))
        reach = stats.t.ppf(0.975, units - 1) * np.sqrt(units / (units - 1) * variance)
        return value[name] * np.exp([-reach, reach])

    for name in values:
        both_ends = [*ends(name, values, draws, 6), *ends(name, pooled_values, pooled_draws, 11)]
        # The σ of kernel_divergence enter to first order, and refits meet resamples by chance.
        rtol = {"kernel_divergence": 5e-2, "full_f": 1e-2, "geometry": 1e-2}.get(name, 1e-4)
        np.testing.assert_allclose(scores.metrics[name][1:], [min(both_ends), max(both_ends)], rtol)
        rtol = 1e-2 if name == "kernel_divergence" else 1e-4
        assert scores.all_episodes[name][0] == pytest.approx(pooled_values[name], rel=rtol)
    refitted = np.log([refit["geometry"] for refit in refits])
    moved = np.log(scores.resampled["geometry"] / [draw["geometry"] for draw in draws])
    assert moved[:16].std() == pytest.approx(refitted.std(ddof=1), rel=1e-2)


def test_a_hard_episode_in_the_fit_half_widens_the_interval_alone():
    truth = Reference(EPISODES, PARAMS, "episode")
    action = EPISODES.action.copy()
    action[truth.fit_anchors[0, 0]] *= -1
    usual, hard = scores_of(), scores_of(episodes=EPISODES._replace(action=action))
    for name in ("full_f", "latent_mse", "reward_error"):
        assert hard.metrics[name].value == pytest.approx(usual.metrics[name].value)
        assert hard.metrics[name].high > 2 * usual.metrics[name].high


def test_the_controls_run_on_a_subset_beside_the_models_own_error():
    scores, plan = scores_of(control_anchors=60), plan_for(control_anchors=60)
    truth = Reference(EPISODES, PARAMS, "episode")
    assert_metrics(scores, truth.metrics(truth.predicted(), truth.true()))
    assert_metrics(scores, truth.metrics(truth.true(0), truth.true()), "persistence.")
    kept = positions_of(plan, plan.control_anchors.start)
    assert np.bincount(truth.unit[kept]).tolist() == [10] * 6
    shuffled = truth.predicted(actions_of=partners_of(plan_for()))
    for prefix, predicted in (("shuffled_actions.", shuffled), ("subset.", truth.predicted())):
        expected = truth.metrics(predicted[kept], truth.true()[kept])
        assert_metrics(scores, {"latent_mse": expected["latent_mse"]}, prefix)
    of_subset = truth.metrics(truth.predicted()[kept], truth.true()[kept])
    assert scores.curve["full_f"][-1] == pytest.approx(of_subset["full_f"], rel=1e-4)
    assert "subset.full_f" not in scores_of().metrics


def test_neither_the_curve_nor_the_chunk_changes_a_score():
    usual, plain = scores_of(), scores_of(curve=False, chunk=16_384)
    assert not plain.curve
    for name, estimate in usual.metrics.items():
        np.testing.assert_allclose(plain.metrics[name], estimate, rtol=1e-3, err_msg=name)


def test_the_units_follow_the_protocol():
    assert (scores_of().units, scores_of(protocol="paper").units) == (6, None)


def test_a_plan_for_other_lengths_gives_no_score():
    length = np.array([40] + [20] * 11)
    is_padding = np.arange(41) > length[:, None]
    shorter = EPISODES._replace(length=length, obs=np.where(is_padding[..., None], 0, EPISODES.obs))
    stale, fresh = (
        score_on_host(MODEL, PARAMS, shorter, plan_for(episodes, controls=False))
        for episodes in (EPISODES, shorter)
    )
    assert not stale.status.matches_plan
    assert not stale.status.ok
    assert np.isnan(stale.metrics["full_f"].value)
    truth = Reference(shorter, PARAMS, "episode")
    assert_metrics(fresh, {"full_f": truth.metrics(truth.predicted(), truth.true())["full_f"]})


def test_leaves_that_are_no_finite_weights_do_no_harm():
    model = replace(MODEL, encode=lambda p, obs: p["activation"](MODEL.encode(p, obs)))
    others = {"activation": jnp.positive, "mask": np.float32([0, -np.inf]), "name": "linear"}
    scores = scores_of(PARAMS | others, model=model, controls=False)
    assert scores.status.ok
    expected = scores_of(controls=False).metrics["full_f"]
    np.testing.assert_allclose(scores.metrics["full_f"], expected, rtol=1e-6)


def test_ragged_episodes_ignore_their_padding():
    length = np.array([40, 3, 17, 5, 40, 22, 0, 31, 9, 40, 12, 28])
    padding = np.arange(41) > length[:, None]
    ragged = EPISODES._replace(
        length=length, obs=np.where(padding[..., None], np.nan, EPISODES.obs)
    )
    truth = Reference(ragged, PARAMS, "episode", stride=2)
    assert_metrics(
        scores_of(episodes=ragged, stride=2, controls=False),
        truth.metrics(truth.predicted(), truth.true()),
    )


def test_a_latent_wider_than_the_sample():
    episodes = opf.Episodes(EPISODES.obs[:2, :24], EPISODES.action[:2, :23])
    truth = Reference(episodes, PARAMS, "paper")
    assert len(truth.singular) < WIDTH
    scores = scores_of(episodes=episodes, protocol="paper", controls=False)
    assert_metrics(scores, truth.metrics(truth.predicted(), truth.true()), rtol=1e-3)


def test_a_large_mean_with_a_small_spread_keeps_its_interval():
    params = PARAMS | {"v": PARAMS["v"] / 20, "v0": np.array(150, np.float32)}
    plain, shifted = scores_of(), scores_of(params)
    np.testing.assert_allclose(
        shifted.metrics["value_slice"], plain.metrics["value_slice"], rtol=2e-3
    )


@pytest.fixture(scope="module")
def geometry():
    return scores_of(controls=False).metrics["geometry"]


@given(st.integers(0, 1000), st.floats(0.01, 100))
def test_geometry_ignores_rotation_scale_and_offset_of_the_latent(geometry, seed, scale):
    rng = np.random.default_rng(seed)
    turn = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0]
    moved = {
        "encoder": scale * turn,
        "A": turn.T @ PARAMS["A"] @ turn,
        "B": scale * PARAMS["B"] @ turn,
    }
    moved["offset"] = scale * rng.normal(size=WIDTH)
    scores = scores_of(PARAMS | {name: np.float32(x) for name, x in moved.items()}, controls=False)
    np.testing.assert_allclose(scores.metrics["geometry"], geometry, rtol=1e-3)


def test_states_that_are_not_held_give_the_same_scores(monkeypatch):
    wide = opf.WorldModel(
        encode=lambda p, obs: (obs, jnp.tile(obs, 4)),
        step=lambda p, s, a: (MODEL.step(p, s[0], a), s[1]),
        features=lambda p, s: s[0],
    )
    monkeypatch.setattr(jax_runner, "held_state_bytes", lambda: 0)
    found = scores_of(model=wide, controls=False).metrics["full_f"]
    np.testing.assert_allclose(found, scores_of().metrics["geometry"], rtol=1e-4)


def test_a_model_that_steps_in_blocks():
    def five_steps(p, z, actions):
        return jax.lax.scan(lambda z, a: (MODEL.step(p, z, a), None), z, actions)[0]

    blocked = replace(MODEL, step=five_steps, reward=None, action_rows=5)
    np.testing.assert_allclose(
        scores_of(model=blocked).metrics["full_f"], scores_of().metrics["full_f"], rtol=1e-4
    )
    with pytest.raises(opf.InputError, match="multiple of 5"):
        opf.evaluate(blocked, PARAMS, EPISODES, plan_for(horizon=7))


def test_own_functionals_are_weighted():
    functionals = [
        opf.Functional("ends", lambda p, z: z[:2], 3.0),
        opf.Functional("size", lambda p, z: z @ z),
    ]
    scores, truth = (
        scores_of(functionals=functionals, controls=False),
        Reference(EPISODES, PARAMS, "episode"),
    )
    predicted, true = (
        np.column_stack([z[:, :2], (z**2).sum(1)]) for z in (truth.predicted(), truth.true())
    )
    weighted = ((predicted - true) ** 2).mean(0) / true.var(0) @ [3, 3, 1]
    full = truth.metrics(truth.predicted(), truth.true())["full_f"]
    expected = {
        "custom_f": np.sqrt(weighted / 7),
        "extended_f": np.sqrt((weighted + 18 * full**2) / 25),
    }
    assert_metrics(scores, expected | {"full_f": full})


def test_other_episodes_compile_nothing_on_the_host():
    scores_of(control_anchors=60)
    with compilations() as seen:
        scores_of(PARAMS | {"A": PARAMS["A"] / 2}, world(count=17, steps=33)[0], control_anchors=60)
    assert not seen


def test_evaluate_gives_every_number_of_the_loop_on_the_host():
    options = {"control_anchors": 60, "probe": "ridge"}
    ends = [opf.Functional("ends", lambda p, z: z[:2], 3.0)]
    plan = opf.make_plan(EPISODES, resamples=100, chunk=50, **options)
    found = opf.evaluate(MODEL, PARAMS, EPISODES, plan, discount=DISCOUNT, functionals=ends)
    found, expected = jax.device_get(found), scores_of(functionals=ends, **options)
    assert found.sample.reward_spread == pytest.approx(expected.sample.reward_spread)
    without_sample = [scores._replace(sample=None) for scores in (found, expected)]
    jax.tree.map(partial(np.testing.assert_allclose, rtol=2e-4, atol=1e-6), *without_sample)


def test_evaluate_works_under_jit_vmap_and_scan_and_compiles_once():
    variants = [PARAMS | {"A": PARAMS["A"] * np.float32(x)} for x in (1, 0.9, np.nan)]
    options = {"controls": False, "protocol": "paper"}
    looped = np.array([scores_of(params, **options).metrics["full_f"] for params in variants])
    assert np.isnan(looped[2]).all()
    stacked = jax.tree.map(lambda *x: np.stack([x]), *variants)
    stacked, episodes, plan = jax.device_put((stacked, EPISODES, plan_for(**options)))

    @jax.jit
    def of_all(stacked, episodes, plan):
        each = jax.vmap(lambda params: opf.evaluate(MODEL, params, episodes, plan))
        return jax.lax.map(each, stacked)

    found = jax.device_get(of_all(stacked, episodes, plan))
    np.testing.assert_allclose(np.concatenate(found.metrics["full_f"]).T, looped, rtol=1e-4)
    assert found.status.finite_weights.tolist() == [[True, True, False]]
    another_plan = opf.make_plan(EPISODES, resamples=100, chunk=50, **options)
    with compilations() as seen:
        of_all(stacked, episodes, another_plan)
    assert not seen


class TestMisleadingCases:
    def test_a_collapsed_encoder_has_no_score(self):
        scores = scores_of(
            PARAMS
            | {"encoder": PARAMS["encoder"] * np.float32(1e-6), "offset": PARAMS["offset"] + 1}
        )
        assert scores.status.collapsed
        assert np.isnan(list(scores.metrics.values())).all()

    def test_only_directions_above_noise_count(self):
        rank_4 = PARAMS | {"encoder": np.float32(np.diag(np.arange(WIDTH) < 4) @ PARAMS["A"])}
        scores = scores_of(rank_4)
        assert np.isfinite(scores.functionals["geometry"]).sum() == 4
        assert scores.metrics["effective_rank"].value < 4.1
        assert scores.metrics["geometry"].value < 5

    def test_a_constant_reward_keeps_the_bellman_residual(self):
        metrics = scores_of(PARAMS | {"r": PARAMS["r"] * np.float32(0)}).metrics
        assert np.isnan(metrics["reward_error"].value)
        expected = DISCOUNT * metrics["value_only_error"].value
        assert metrics["bellman_residual"].value == pytest.approx(expected, rel=1e-5)

    def test_a_constant_head_is_left_out(self):
        scores = scores_of(PARAMS | {"v": PARAMS["v"] * np.float32(1e-6)})
        assert np.isnan(
            [scores.metrics[name].value for name in ("value_only_error", "bellman_residual")]
        ).all()
        assert scores.metrics["value_slice"].value == scores.metrics["reward_slice"].value
        errors = np.r_[scores.functionals["geometry"], scores.functionals["reward"]]
        assert scores.metrics["full_f"].value == pytest.approx(np.sqrt(np.mean(errors**2)))

    @pytest.mark.parametrize(
        ("name", "factor", "cause"),
        [
            ("B", np.nan, "finite_weights"),
            ("r", np.inf, "finite_weights"),
            ("A", 1e9, "finite_rollout"),
        ],
    )
    def test_non_finite_values_give_no_score_and_a_cause(self, name, factor, cause):
        scores = scores_of(PARAMS | {name: PARAMS[name] * np.float32(factor)})
        assert not getattr(scores.status, cause)
        assert np.isnan(list(scores.metrics.values())).all()


def test_few_episodes_are_split_by_anchors_without_an_interval():
    episodes = opf.Episodes(EPISODES.obs[:3], EPISODES.action[:3])
    scores, truth = (
        scores_of(episodes=episodes, controls=False),
        Reference(episodes, PARAMS, "paper"),
    )
    assert_metrics(scores, truth.metrics(truth.predicted(), truth.true()))
    assert np.isnan(scores.metrics["full_f"].low)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 41}, "shorter than the horizon"),
        ({"stride": 0}, "at least 1"),
        ({"protocol": "blocks"}, "protocol must be"),
        ({"resamples": 10**7}, "between 0 and"),
    ],
)
def test_bad_plans_are_refused(options, message):
    with pytest.raises(opf.InputError, match=message):
        plan_for(**options)


def test_mismatched_shapes_are_refused():
    with pytest.raises(opf.InputError, match="one more observation"):
        plan_for(EPISODES._replace(obs=EPISODES.obs[:, 1:]))
    with pytest.raises(opf.InputError, match="make a new one"):
        opf.evaluate(MODEL, PARAMS, world(count=5)[0], plan_for())


def test_time_major_arrays_are_cut_at_their_done_flags():
    obs = np.arange(14.0).reshape(2, 7).T
    done = np.zeros((7, 2), bool)
    done[2, 0] = done[6, 1] = True
    episodes = opf.Episodes.from_time_major({"x": obs}, obs + 0.5, -obs, done)
    assert episodes.length.tolist() == [2, 3, 6]
    for index, kept in enumerate([[0, 1, 2], [3, 4, 5, 6], [7, 8, 9, 10, 11, 12, 13]]):
        assert episodes.obs["x"][index, : len(kept)].tolist() == kept
        assert episodes.action[index, : len(kept) - 1].tolist() == [x + 0.5 for x in kept[:-1]]
    longer = opf.Episodes.from_time_major(obs, obs[:6], None, done[:6])
    assert longer.length.tolist() == [2, 3, 6]


def test_the_kernel_changes_no_setting_and_loads_nothing_heavy():
    code = """
import sys, jax
before = dict(jax.config.values)
import opf_jax as opf
opf.evaluate, opf.make_plan, opf.spearman, opf.shortlist, opf.planning_regret
assert all(jax.config.values[name] == value for name, value in before.items())
heavy = {"flax", "orbax", "optax", "dm_control", "matplotlib", "pandas", "torch"}
print(sorted(heavy & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
