"""Sweeps of several methods and seeds: `--group`, and `opf study` on their folders."""

import csv
import itertools
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import opf_jax
from opf_jax.errors import Flag
from opf_jax.files.names import steps_in_names
from opf_jax.results.across.comparison import compare_groups
from opf_jax.results.across.conclude import conclude
from opf_jax.results.across.seeds import label_runs, last_saves
from opf_jax.results.records.checkpoint import CheckpointResult, Return
from opf_jax.results.store.folder import read_sweep
from opf_jax.results.store.reopen import reopen
from tests.helpers import codes, messages, values

MODEL = opf_jax.WorldModel(
    encode=lambda params, obs: obs, step=lambda params, x, action: params["decay"] * x + action
)
GROUPS = {"good": "good/*", "poor": "poor/*"}
# Each seed misses the true decay, 0.9, by an amount of its own.
MISSES = {"good": [0.050, 0.058, 0.043, 0.062, 0.047, 0.055], "poor": [0.20, 0.22, 0.25]}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """The folder of a comparison. Each run has an early save, and a better last one."""
    folder = tmp_path_factory.mktemp("methods")
    action = np.random.default_rng(0).normal(size=(32, 30, 2)).astype(np.float32)
    obs = np.zeros((32, 31, 2), np.float32)
    for t in range(30):
        obs[:, t + 1] = 0.9 * obs[:, t] + action[:, t]
    for method, misses in MISSES.items():
        for (seed, miss), step in itertools.product(enumerate(misses), (50, 100)):
            run = folder / f"runs/{method}/seed_{seed}"
            run.mkdir(parents=True, exist_ok=True)
            np.savez(run / f"step_{step}.npz", decay=np.float32(0.9 - miss * 100.3 / (step + 0.3)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("opf_jax.render.page.save_figures", lambda *_: {})
        episodes, options = opf_jax.Episodes(obs, action), {"controls": False, "groups": GROUPS}
        opf_jax.compare(folder / "runs", episodes, model=MODEL, out=folder / "decay", **options)
    return folder / "decay"


def regrouped(folder, **patterns):
    """Conclude the last saves anew, in groups of these positions."""
    checkpoints, run = reopen(read_sweep(folder))
    last = [checkpoint for checkpoint in checkpoints if checkpoint.step == 100]
    return conclude(last, replace(run, groups=patterns))


def test_six_seeds_of_one_method_do_not_differ_in_any_split(compared):
    by_episodes_alone = 0
    for others in itertools.combinations(range(1, 6), 2):
        first = [0, *others]
        result = regrouped(compared, a=first, b=[x for x in range(6) if x not in first])
        (pair,) = result.comparison.ratios
        by_episodes_alone += all(seed.high < 1 for seed in pair.members.values())
        if first == [0, 2, 4]:  # One split in ten puts the three best against the three worst.
            continue
        assert pair.ratio.low < 1 < pair.ratio.high
        assert not pair.differs and not result.verdict.conclusive
        assert "cannot tell" in result.verdict.keep[0]
    assert by_episodes_alone


@pytest.mark.parametrize("sizes", [(3, 3), (2, 5), (5, 1), (3, 3, 3)])
@pytest.mark.parametrize("seed_sd", [0.01, 0.2])
def test_equal_methods_are_rarely_called_different(sizes, seed_sd):
    rng, count, trials = np.random.default_rng(0), sum(sizes), 200
    checkpoints = [CheckpointResult(name=f"seed_{seed}") for seed in range(count)]
    method = np.repeat(np.arange(len(sizes)), sizes)
    groups = {str(group): np.flatnonzero(method == group) for group in range(len(sizes))}
    counts = np.vstack([np.ones(16), rng.multinomial(16, [1 / 16] * 16, 200)])
    wrong = 0
    for _ in range(trials):
        # An episode suits all seeds of one method alike, so neither source of noise is enough.
        by_episode = rng.normal(0, 0.3, (len(sizes), 16))[method]
        errors = np.exp(by_episode + rng.normal(0, seed_sd, (count, 1))) @ counts.T / 16
        comparison, _ = compare_groups(checkpoints, {"shared_f": errors}, {}, groups, 16)
        wrong += any(pair.ratio.high < 1 for pair in comparison.ratios)
    assert wrong / trials <= 0.08


def test_the_verdict_is_about_methods_and_their_last_saves(compared, tmp_path, no_figures):
    results = json.loads((compared / "results.json").read_text())
    good, _ = results["comparison"]["groups"]
    assert good["members"] == [f"good/seed_{seed}/step_100.npz" for seed in range(6)]
    assert results["verdict"]["keep"] == ["good predicts better than poor, across seeds."]
    assert results["verdict"]["conclusive"] and results["comparison"]["ratios"][0]["differs"]
    assert "good/seed_0/step_100.npz" in messages(results, "last_saves")
    assert opf_jax.report(compared, out=tmp_path) == results


def test_one_seed_settles_nothing_about_a_method(compared):
    verdict = regrouped(compared, good=[0, 1, 2], poor=[6]).verdict
    assert not verdict.conclusive
    assert "one seed of poor" in verdict.keep[0]


def test_results_csv_names_method_seed_and_task(compared, tmp_path):
    with (compared / "results.csv").open() as stream:
        row = list(csv.DictReader(stream))[-1]
    assert [row[key] for key in ("method", "seed", "task", "step")] == ["poor", "2", "", "100"]
    from_table, from_folder = (
        opf_jax.study(source, "full_f") for source in (compared / "results.csv", compared)
    )
    assert from_table == from_folder
    assert "seed" not in opf_jax.stats(compared / "results.csv", "full_f")["spearman"]


def test_a_study_of_sweeps(compared, tmp_path):
    results = json.loads((compared / "results.json").read_text())
    poor = [values(x)["full_f"] for x in results["checkpoints"] if x["method"] == "poor"]
    other = shutil.copytree(compared, tmp_path / "other")
    study = opf_jax.study([compared, other], "full_f", group={"mine": "poor/*"})
    assert [method["name"] for method in study["methods"]] == ["good", "mine"]
    assert study["tasks"] == ["decay", "other"]
    mine = study["methods"][1]
    assert mine["mean"]["value"] == pytest.approx(np.mean(poor[1::2]))
    assert mine["curve"]["step"] == [50, 100]
    assert codes(study) == {"inferred_methods", "shared_runs", "unequal_seeds"}
    with pytest.raises(opf_jax.InputError, match="it has no return, only full_f"):
        opf_jax.study(compared, "return")
    with pytest.raises(opf_jax.InputError, match="given twice"):
        opf_jax.study([compared, compared], "full_f")


@pytest.mark.parametrize(
    ("saves", "last"),
    [
        ({"a/step_9.pt": 9, "a/step_10.pt": 10, "b/step_9.pt": 9}, [1, 2]),
        ({"seed1_step5.pt": 5, "seed1_step7.pt": 7, "seed2_step5.pt": 5}, [1, 2]),
        ({"step_5_s1.pt": 5, "step_5_s2.pt": 5}, [0, 1]),
        ({"step_5/seed_1.pt": 5, "step_5/seed_2.pt": 5, "step_9/seed_1.pt": 9}, [1, 2]),
        ({"a/final.pt": None, "a/100.pt": 100, "a/best.pt": None, "b/100.pt": 100}, [0, 3]),
        ({"a/model_best.pt": None, "a/model_20.pt": 20, "a/model_10.pt": 10}, [1]),
        ({"a/last.ckpt": None, "a/epoch=3-step=80-loss=0.3.ckpt": 80}, [0]),
        ({"seed_1.pt": 1, "seed_2.pt": 2, "seed_3.pt": None}, [0, 1, 2]),
        ({"1/step_1.pt": 1, "2/step_2.pt": 2}, [0, 1]),
        ({"best_lr/x.pt": None, "best_wd/x.pt": None}, [0, 1]),
        ({"a/best/model.pt": None, "a/last/model.pt": None, "a/9/model.pt": 9}, [1]),
        ({"x.pt": None, "y.pt": None}, [0, 1]),
    ],
)
def test_runs_are_told_from_paths(saves, last):
    checkpoints = [
        CheckpointResult(name=name, location=f"/steps100k/seed_7/{name}", step=step)
        for name, step in saves.items()
    ]
    groups = {"all": range(len(saves))}
    found, flags = last_saves(checkpoints, groups)
    assert found == {"all": last}
    assert len(flags) == (len(last) < len(saves))
    assert len(set(label_runs(checkpoints, groups))) == len(last)


def test_the_saves_of_log_folders_are_told_by_their_names():
    checkpoints = [
        CheckpointResult(name=f"{run}/step_{step}", location=f"/{run}/ckpt/T{step}7", step=step)
        for run in ("small_seed0", "small_seed1", "large_seed0")
        for step in (1, 2)
    ]
    labels = [("small", "0"), ("small", "1"), ("large", "0")]
    assert label_runs(checkpoints, None) == [label for label in labels for _ in range(2)]


@pytest.mark.parametrize(
    "layout", ["{}_s{}_{}.pt", "{}_seed{}-{}.pt", "{}/seed_{}/{}/model.pt", "{0}/run{1}/{0}_{2}.pt"]
)
def test_a_bare_number_after_the_seed_is_a_step(layout):
    saves = list(itertools.product(("gru", "mlp"), (1, 2), (90, 100)))
    steps = steps_in_names([layout.format(*save) for save in saves])
    assert list(steps.values()) == [step for *_, step in saves]
    checkpoints = [CheckpointResult(name=name, step=step) for name, step in steps.items()]
    assert last_saves(checkpoints, {"gru": range(4)})[0] == {"gru": [1, 3]}
    assert not any(steps_in_names([layout.format(*save) for save in saves[::2]]).values())


def changed(folder, change):
    """Conclude a sweep anew, after a change to each checkpoint."""
    checkpoints, run = reopen(read_sweep(folder))
    return conclude([replace(x, **change(x)) for x in checkpoints], run)


def test_runs_that_repeat_a_seed_settle_nothing(compared):
    def by_size(x):
        return {"name": x.name.replace("step_", "x"), "location": None, "step": None}

    result = changed(compared, by_size)
    assert "repeated_seeds" in {flag.code for flag in result.flags}
    assert not result.verdict.conclusive


def test_the_verdict_names_a_method_with_a_higher_return(compared):
    verdict = changed(
        compared, lambda x: {"known_return": Return(1.0 + ("poor" in x.name))}
    ).verdict
    assert verdict.keep[1].startswith("poor has the highest mean return, 2")


def edited(compared, folder, change):
    """Copy a sweep, with a change to its results.json."""
    shutil.copytree(compared, folder)
    results = json.loads((folder / "results.json").read_text())
    change(results)
    (folder / "results.json").write_text(json.dumps(results))
    return folder


def test_a_leaders_fault_is_named(compared, tmp_path):
    def flip(results):
        results["checkpoints"][1]["flags"].append(Flag("flipped_reward", "")._asdict())

    folder = edited(compared, tmp_path / "flipped", flip)
    verdict = conclude(*reopen(read_sweep(folder))).verdict
    assert not verdict.conclusive
    assert "1 of 6 seeds" in verdict.keep[1] and "wrong sign" in verdict.keep[1]
    assert "good/seed_0/step_100" in messages(opf_jax.study(folder, "full_f"), "faulty_runs")


def test_each_method_may_have_its_own_sweep_of_a_task(compared, tmp_path):
    def sweep_of(method, horizon):
        checkpoints, run = reopen(read_sweep(compared))
        settings = {**run.settings, "task": "decay", "horizon": horizon}
        kept = [checkpoint for checkpoint in checkpoints if checkpoint.name.startswith(method)]
        return kept, replace(run, groups=None, settings=settings)

    def study(*sweeps):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("opf_jax.studies.sources.read_sweep", lambda path: int(path.parent.name))
            patch.setattr("opf_jax.studies.sources.reopen", sweeps.__getitem__)
            return opf_jax.study([tmp_path / f"{x}/results.json" for x in (0, 1)], "full_f")

    apart = study(sweep_of("good", 5), sweep_of("poor", 5))
    assert apart["pairs"] == opf_jax.study(compared, "full_f")["pairs"]
    assert "horizon" in messages(
        study(sweep_of("good", 5), sweep_of("poor", 1)), "different_episodes"
    )
