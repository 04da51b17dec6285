"""Screening in rounds: which anchors a round takes, who goes on, and what a sweep then says."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import opf_jax
from opf_jax.jobs import screen
from opf_jax.jobs.score import scoring_on, thinned
from opf_jax.kernel.episodes import Episodes
from opf_jax.options import Options
from opf_jax.results.across.ranking import order_by
from opf_jax.results.records.checkpoint import CheckpointResult, Failed, Scored, as_estimate
from tests.helpers import edited, messages, values


@pytest.fixture(scope="module")
def scoring(sample):
    return scoring_on(sample / "episodes.npz", Options())


def starts_of(plan):
    return set(zip(*plan.frames.at(plan.rolled_out.start[: plan.num_evaluated]), strict=True))


def test_the_rounds_are_nested_and_share_the_split_of_ragged_episodes():
    rng = np.random.default_rng(0)
    obs, action = (rng.normal(size=(12, rows, 2)).astype("float32") for rows in (301, 300))
    lengths = np.array([300, 5, 6, 300, 40, 300, 7, 300, 299, 20, 300, 300])
    full = scoring_on(Episodes(obs, action / 9, length=lengths), Options())
    plans = [thinned(full, 64).plan, thinned(full, 16).plan, thinned(full, 4).plan, full.plan]
    first, second, third, last = map(starts_of, plans)
    assert first < second < third < last
    assert len(third) == pytest.approx(len(last) / 4, abs=6)
    for plan in plans:
        np.testing.assert_array_equal(plan.episodes, full.plan.episodes)
        np.testing.assert_array_equal(plan.counts, full.plan.counts)
        np.testing.assert_array_equal(plan.all_episodes.counts, full.plan.all_episodes.counts)
    assert len({time % 64 for _, time in first}) > 1


def test_an_array_task_gets_the_same_round(scoring):
    this_round = thinned(scoring, 16)
    in_task = pickle.loads(pickle.dumps(this_round))
    assert starts_of(in_task.plan) == starts_of(this_round.plan)
    assert in_task.key == this_round.key != thinned(scoring, 4).key


def run_rounds(scoring, errors, *, in_full=(), failing=(), precision="float32", **options):
    """Screen invented scores, whose gaps have an SD of 0.01. Also return each round's field."""
    scoring = replace(scoring, options=replace(scoring.options, **options))
    fields = {}

    def outcome(this_round, index):
        if (this_round.thinning, index) in failing:
            return Failed("out of memory")
        noise = np.random.default_rng(index).normal(0, 0.01 / np.sqrt(2), 1000)
        error = dict(in_full if this_round.thinning == 1 else ()).get(index, errors[index])
        samples = {"full_f": np.float32(error * np.exp(np.r_[0, noise]))}
        return Scored(
            metrics={"full_f": as_estimate(error, np.nan, np.nan)},
            samples=samples,
            all_episodes=samples,
            functionals={},
            directions=16,
            fit_anchors=0,
            evaluated_anchors=this_round.design.evaluated_anchors,
            control_anchors=None,
            total_episodes=32,
            episode_numbers=(),
            episode_errors={},
            settings={"precision": precision},
        )

    def score(this_round, field):
        fields.setdefault(this_round.thinning, []).extend(field)
        return [outcome(this_round, index) for index in field]

    names = [f"model_{index}" for index in range(len(errors))]
    return screen.Rounds(scoring, names, score).finish(), fields


def test_the_best_three_go_on_while_they_may_be_the_best(scoring):
    assert run_rounds(scoring, [1, 1.012, 1.014, 1.016])[1][1] == [0, 1, 2]
    assert run_rounds(scoring, [1, 1.012, 1.2, 1.3])[1][1] == [0, 1]


class TestWhoGoesOn:
    # Three SDs are 3% in the first round, 3% · √(15/63) = 1.46% in the second, and then 0.65%.
    ERRORS = (1.5, 1.07, 1.02, 1.01, 1.004, 1)

    @pytest.fixture(autouse=True)
    def by_the_gaps_alone(self, monkeypatch):
        monkeypatch.setattr(screen, "_FRONT", 1)

    def test_only_those_that_more_anchors_could_make_the_best(self, scoring):
        result, fields = run_rounds(scoring, self.ERRORS)
        assert fields == {64: [0, 1, 2, 3, 4, 5], 16: [2, 3, 4, 5], 4: [3, 4, 5], 1: [4, 5]}
        assert result.screened == ["dropped", "dropped", "kept", "kept", None, None]

    def test_one_that_only_caution_keeps_gets_more_anchors_but_no_full_score(self, scoring):
        # The shortlist of two ends at a gap of 2.2 SDs, times 1.5, 1.24 and 1.11 in the rounds.
        result, fields = run_rounds(scoring, [1, 1.0255])
        assert fields == {64: [0, 1], 16: [0, 1], 4: [0, 1], 1: [0]}
        assert result.screened == [None, "dropped"]

    def test_the_rounding_of_bfloat16_could_too(self, scoring):
        _, fields = run_rounds(scoring, self.ERRORS, precision="bfloat16")
        assert fields[1] == [3, 4, 5]

    def test_a_lone_contender_skips_to_its_full_score(self, scoring):
        assert run_rounds(scoring, [2, 1, 3])[1] == {64: [0, 1, 2], 1: [1]}

    @pytest.mark.parametrize(("count", "sizes"), [(12, [12, 8, 4, 2]), (48, [48, 12, 4, 2])])
    def test_leaders_caps_the_rounds_among_near_ties(self, scoring, count, sizes):
        result, fields = run_rounds(scoring, 1 + np.arange(count) / 1e5, leaders=2)
        assert list(fields.values()) == [list(range(size)) for size in sizes]
        assert result.screened == [None, None] + ["kept"] * (count - 2)

    def test_copies_count_once(self, scoring):
        assert run_rounds(scoring, [1, 1.001, 1], leaders=1)[1][1] == [0, 2]

    @pytest.mark.parametrize("thinning", [64, 1])
    def test_the_next_best_takes_the_place_of_one_that_fails(self, scoring, thinning):
        result, fields = run_rounds(scoring, [2, 1, 3], failing={(thinning, 1)})
        assert isinstance(result.outcomes[1], Failed)
        assert result.outcomes[0].evaluated_anchors == 7936
        assert (result.screened, fields[64]) == ([None, None, "dropped"], [0, 1, 2])

    def test_those_that_a_leader_with_rare_faults_has_stopped_get_another_chance(self, scoring):
        result, fields = run_rounds(scoring, [1, 1.001, 1.3, 2, 5], in_full={0: 4, 1: 3})
        assert fields[1] == [0, 1, 2]
        assert result.screened == [None, None, None, "dropped", "dropped"]

    def test_but_not_if_the_winner_holds_its_score(self, scoring):
        assert run_rounds(scoring, [1, 1.001, 1.3], in_full={0: 4, 1: 1.02})[1][1] == [0, 1]

    def test_without_any_value_no_one_does(self, scoring):
        result, fields = run_rounds(scoring, [np.nan, np.nan])
        assert (result.screened, list(fields)) == (["dropped", "dropped"], [64])

    def test_a_probe_starts_with_more_anchors(self, scoring):
        assert list(run_rounds(scoring, [1, 2], probe="ridge")[1]) == [16, 1]

    def test_a_later_round_ranks_ahead_of_an_earlier_one(self, scoring):
        _, _, early, late, full, _ = run_rounds(scoring, self.ERRORS)[0].outcomes
        lowest = replace(early, metrics={"full_f": as_estimate(0.5, np.nan, np.nan)})
        rows = [
            CheckpointResult(name="", scored=scored, screened=how)
            for scored, how in [(lowest, "kept"), (late, "kept"), (full, None)]
        ]
        assert order_by(rows, "full_f") == [2, 1, 0]


class TestSweep:
    @pytest.fixture
    def sweep(self, sample, best, short_episodes, tmp_path, no_figures, monkeypatch):
        monkeypatch.setattr(screen, "_FIRST_ANCHORS", 16)
        (folder := tmp_path / "models").mkdir()
        shutil.copy(sample / "models/step_1000.pt", folder)
        for index in range(4):
            edited(best, folder / f"twin_{index}.pt", _dynamics__0__bias=1 + index / 1000)
        return lambda **options: opf_jax.sweep(
            folder, short_episodes, out=tmp_path / "out", **options
        )

    def test_the_winner_gets_the_full_score_and_the_others_are_marked(
        self, sweep, tmp_path, capsys
    ):
        full, screened = sweep(), sweep(screen=True, leaders=1)
        rows = sorted(screened["checkpoints"], key=lambda row: row["rank"])
        assert [row["scoring"] for row in rows] == ["full"] + ["screened"] * 4
        assert [row["settings"]["stride"] for row in rows] == [1, 2, 8, 8, 8]
        assert [row["anchors"]["evaluated"] for row in rows[:2]] == [144, 72]
        assert (rows[-1]["name"], rows[-1]["shortlist"]) == ("step_1000.pt", False)
        exact = {row["name"]: row for row in full["checkpoints"]}
        assert rows[0]["metrics"] == exact[rows[0]["name"]]["metrics"]
        assert values(rows[1])["full_f"] == pytest.approx(values(rows[0])["full_f"], 0.2)
        title, *ranked = capsys.readouterr().err.splitlines()
        assert title.startswith("Provisional ranking by full_f, on ")
        assert ranked[-1].split() == [f"{values(rows[-1])['full_f']:#.3g}", "step_1000.pt"]
        assert "Without --screen" in str(screened["verdict"])
        assert "separate twin" not in str(screened["verdict"])
        assert "screened on 72" in (tmp_path / "out/report.html").read_text()

        again = opf_jax.report(tmp_path / "out")
        assert (again["ranking"], again["verdict"]) == (screened["ranking"], screened["verdict"])
        with pytest.raises(opf_jax.InputError, match="screened by full_f"):
            opf_jax.report(tmp_path / "out", metric="latent_mse")
        assert sweep(screen=True)["best"] == full["best"]

    def test_it_resumes_without_running_a_model(self, sweep, monkeypatch):
        first = sweep(screen=True)
        monkeypatch.setattr("opf_jax.jobs.score.scores_of", None)
        assert sweep(screen=True) == first

    def test_it_says_when_it_has_no_effect(self, sweep, monkeypatch):
        monkeypatch.setattr(screen, "_FIRST_ANCHORS", 100)
        assert "too few anchors" in messages(sweep(screen=True), "unused_option")
        assert "no --screen" in messages(sweep(leaders=3), "unused_option")


def test_a_model_of_ones_own_is_screened_with_a_probe(tmp_path, no_figures):
    rng = np.random.default_rng(0)
    action = np.float32(rng.uniform(-1, 1, (8, 220, 2)))
    obs = lfilter([1], [1, -0.9], np.pad(action, [(0, 0), (1, 0), (0, 0)]), axis=1)
    model = opf_jax.WorldModel(encode=lambda p, o: o, step=lambda p, z, a: 0.9 * z + p["gain"] * a)
    weights = {f"gain_{gain}": {"gain": np.float32(gain)} for gain in (0.5, 0.9, 0.7)}
    options = {"probe": "ridge", "metric": "restricted_f", "controls": False, "screen": True}
    episodes = Episodes(np.float32(obs), action)
    results = opf_jax.sweep(weights, episodes, model=model, out=tmp_path, **options)
    rows = {row["name"]: row for row in results["checkpoints"]}
    assert [row["scoring"] for row in rows.values()].count("full") == 1
    assert (results["best"], rows["gain_0.9"]["anchors"]["evaluated"]) == ("gain_0.9", 864)
    assert rows["gain_0.7"]["anchors"]["evaluated"] == 432
    # The errors are in proportion to what the gain lacks.
    assert values(rows["gain_0.7"])["restricted_f"] == pytest.approx(
        3 * values(rows["gain_0.9"])["restricted_f"], 0.1
    )
