"""The verdict uses the evidence beside the ranking, and the legends name the F that was scored."""

import re
from dataclasses import replace

import numpy as np
import pytest

import opf_jax as opf
from opf_jax.render.tables.scores import ranking_table
from opf_jax.render.terminal import show
from opf_jax.results.across.conclude import Run, conclude
from opf_jax.results.records.checkpoint import CheckpointResult, RegretScores, Return
from opf_jax.results.records.summarise import summarise
from opf_jax.results.words.flags import Described
from tests.helpers import codes, messages
from tests.own.test_sampling import noisy_episodes
from tests.results.test_flags import EPISODES, scores_with

DATA = noisy_episodes(32, 30)
MODEL = opf.WorldModel(
    encode=lambda p, obs: obs,
    step=lambda p, z, a: p["decay"] * z + 0.3 * a,
    reward=lambda p, z, a, reached: p["sign"] * reached[0],
)


def weights(decay=0.9, sign=1):
    return {"decay": np.float32(decay), "sign": np.float32(sign)}


@pytest.fixture
def sweep(tmp_path, no_figures):
    return lambda model=MODEL, **named: opf.sweep(named, DATA, model=model, out=tmp_path, horizon=3)


def test_a_leader_with_a_flipped_reward_is_not_simply_kept(sweep, tmp_path):
    results = sweep(flipped=weights(sign=-1), rival=weights(decay=0.75))
    flipped, rival = results["checkpoints"]
    assert results["shortlist"] == ["flipped"]
    assert "flipped_reward" in codes(flipped)
    assert not {"shifted_rewards", "foreign_rewards"} & codes(flipped)
    assert "flipped_reward" not in codes(rival)
    first, objection, advice = results["verdict"]["keep"]
    assert first.startswith("Inconclusive: flipped has the lowest error, but")
    assert objection.startswith("Beware of flipped: its reward seems to have the wrong sign")
    assert advice.startswith("Keep rival,")
    assert opf.report(tmp_path)["verdict"] == results["verdict"]


@pytest.mark.parametrize("heads", [None, lambda p, z: {"reward": p["sign"] * z[0]}])
@pytest.mark.parametrize("scale", [10, -10, 0.1, 1.1])
def test_a_reward_on_another_scale_is_found_without_a_rival(sweep, scale, heads):
    results = sweep(replace(MODEL, heads=heads), a=weights(sign=scale), b=weights(0.5, scale))
    said = messages(results["checkpoints"][0], "foreign_rewards")
    assert ("Beware of a" in str(results["verdict"])) == bool(said) == (scale != 1.1)
    if said:
        factor = float(re.search(r"multiplied by (\S+)", said)[1])
        assert factor == pytest.approx(1 / scale, rel=0.1)


def test_a_dead_reward_is_a_fault(tmp_path, no_figures):
    named = {"dead": weights(sign=0), "rival": weights(decay=0.85)}
    results = opf.sweep(named, DATA, model=MODEL, out=tmp_path, horizon=1)
    assert "Beware of dead: its logged_reward_error" in str(results["verdict"])
    assert results["checkpoints"][0]["reward_spread"] == pytest.approx(DATA.reward.std(), rel=0.2)


def test_a_fault_breaks_a_tie(sweep):
    results = sweep(flipped=weights(sign=-1), sound=weights())
    assert results["verdict"]["keep"][0] == "Keep sound."
    table = ranking_table(results)
    assert [line[table.header.index("keep")] for line in table.lines] == ["yes, but", "yes"]


def made_up(name, full_f, *flags, **metrics):
    """A checkpoint whose intervals reach a tenth to either side."""
    scored = summarise(scores_with({"full_f": full_f}), Described(observables=["x", "y"]))
    draws = np.random.default_rng(int(100 * full_f)).normal(full_f, 0.001, 200)
    estimates = {key: opf.Estimate(x, 0.9 * x, 1.1 * x) for key, x in metrics.items()}
    of_bank = {key: x for key, x in estimates.items() if "regret" in key}
    return CheckpointResult(
        name=name,
        scored=replace(
            scored,
            metrics=scored.metrics | estimates,
            samples={"full_f": np.r_[full_f, draws]},
            reward_spread=1,
            flags=tuple(opf.Flag(code, "") for code in flags),
        ),
        regret=RegretScores(metrics=of_bank, samples={}),
    )


def keep(*checkpoints):
    return conclude(checkpoints, Run(metric="full_f", units=EPISODES, settings={})).verdict.keep


@pytest.mark.parametrize(
    ("leader", "objection"),
    [
        ({"logged_reward_error": 1.5}, "its logged_reward_error is 15 times that of b"),
        ({"regret": 2}, "its regret is 2.0 times a random choice's"),
        ({"regret": 0.8}, "its regret is 8 times that of b"),
        ({"logged_reward_error": 0.2, "regret": 0.4}, None),
    ],
)
def test_evidence_against_the_leader_is_under_what_to_keep(leader, objection):
    usual = {"logged_reward_error": 0.1, "regret": 0.1, "random_regret": 1}
    said = keep(made_up("a", 0.2, **usual | leader), made_up("b", 0.3, **usual))
    if objection is None:
        assert said == ["Keep a. The other one predicts clearly worse."]
    else:
        assert said[1] == f"Beware of a: {objection}."
        assert said[2].startswith("Keep b,")


def test_a_slight_reward_error_is_no_fault():
    errors = [{"logged_reward_error": error} for error in (0.02, 0.002)]
    said = keep(made_up("a", 0.2, **errors[0]), made_up("b", 0.3, **errors[1]))
    assert said == ["Keep a. The other one predicts clearly worse."]


@pytest.mark.parametrize(("crps_f", "advice"), [(0.3, "Keep a."), (0.1, "Keep b,")])
def test_overconfidence_yields_only_to_a_better_forecast(crps_f, advice):
    said = keep(made_up("a", 0.2, "overconfident", crps_f=0.2), made_up("b", 0.5, crps_f=crps_f))
    assert [line[:7] for line in said if line.startswith("Keep")] == [advice]
    assert "Beware of a: it is overconfident." in said


def test_a_screened_checkpoint_is_not_called_faultless():
    unchecked = replace(made_up("b", 0.3), screened="dropped")
    assert "Keep b" not in str(keep(made_up("a", 0.2, "flipped_reward"), unchecked))


def test_one_sample_drops_no_checkpoint():
    (said,) = keep(made_up("a", 0.2, "one_sample"), made_up("b", 0.3, "one_sample"))
    assert said.startswith("Inconclusive: a has the lowest error on one sample")


def test_checkpoints_without_a_score_do_not_count_as_screened(tmp_path, no_figures):
    named = {"good": weights(), "poor": weights(0.2), "nan": weights(np.nan), "unfit": {}}
    options = {"model": MODEL, "out": tmp_path, "horizon": 3, "screen": True, "leaders": 1}
    results = opf.sweep(named, noisy_episodes(32, 60), **options)
    assert "One checkpoint was only screened" in str(results["verdict"])
    scoring = {row["name"]: row["scoring"] for row in results["checkpoints"]}
    assert (scoring["good"], scoring["poor"], scoring["unfit"]) == ("full", "screened", None)
    assert ",full," not in (tmp_path / "results.csv").read_text().partition("\nunfit,")[2]
    assert opf.report(tmp_path)["verdict"] == results["verdict"]


def test_a_fault_that_all_share_leaves_the_choice():
    poor = {"regret": 2, "random_regret": 1}
    choice, objection = keep(made_up("a", 0.2, **poor), made_up("b", 0.3, **poor))
    assert choice.startswith("Keep a.")
    assert objection.startswith("Beware of a:")


def test_the_highest_return_outweighs_a_fault():
    leader = replace(made_up("a", 0.2, regret=2, random_regret=1), known_return=Return(9))
    choice, objection, player = keep(leader, replace(made_up("b", 0.3), known_return=Return(1)))
    assert choice.startswith("Keep a.")
    assert objection.startswith("Beware of a:")
    assert player.endswith("also the highest known return.")


@pytest.mark.parametrize(
    ("heads", "scored"),
    [
        (None, "the state"),
        (lambda p, z: {"value": z[0]}, "the value and state"),
        (lambda p, z: {"reward": z[0], "value": 0 * z[0]}, "the reward and state"),
    ],
)
def test_legends_name_the_functionals_that_were_scored(sweep, tmp_path, heads, scored):
    model = replace(MODEL, heads=heads)
    results = sweep(model, a=weights(), b=weights(0.5))
    page = (tmp_path / "report.html").read_text()
    of_one = show("score", opf.score(weights(), DATA, model=model, horizon=3))
    for text in (show("sweep", results), page, of_one):
        assert f"predicting {scored} some steps ahead" in text
        assert "reward and value" not in text
    assert "its 3 main directions" in page
    assert ("<em>value</em>" in page) == ("value" in scored)
