import itertools
import json

import numpy as np
import pytest

import opf_jax
from tests.helpers import codes, edited, values

WORKED = [
    ({"left": 0, "right": 1, "wait": 100}, [2, 1, 100], "right", 4 / 3, 1),
    ({"left": 0, "right": 1, "wait": 100}, [0, 3, 94], "left", 40 / 3, 0),
    ({"left": 0, "right": 1}, [10, 11], "left", 100, 0),
    ({"left": 0, "right": 1}, [0.6, 0.4], "right", 0.36, 1),
    ({"z": 0, "a": 5}, [0, 0], "a", 12.5, 5),
    ({"a": 2, "b": 2}, [1, 0], "b", 2.5, 0),
    ({"only": 5}, [7], "only", 4, 0),
]


@pytest.mark.parametrize(("true", "predicted", "chosen", "mse", "regret"), WORKED)
def test_the_worked_cases_in_any_order(opf, tmp_path, true, predicted, chosen, mse, regret):
    for rows in itertools.permutations(zip(true, true.values(), predicted, strict=True)):
        found = opf_jax.regret_from_costs(true, {name: guess for name, _, guess in rows})
        assert (found["chosen"], found["mse"], found["regret"]) == (
            chosen,
            pytest.approx(mse, rel=1e-12),
            regret,
        )
        lines = ["candidate,true,predicted", *(",".join(map(str, row)) for row in rows)]
        (tmp_path / "x.csv").write_text("\n".join(lines))
        (model,) = json.loads(opf("regret", "--costs", tmp_path / "x.csv", "--json").stdout)[
            "models"
        ]
        assert (*model["chosen"].values(), values(model)["mse"], values(model)["regret"]) == (
            chosen,
            found["mse"],
            regret,
        )


def test_costs_keep_float64():
    assert (
        opf_jax.regret_from_costs({"a": 1e9 + 1, "b": 1e9}, {"a": 1, "b": 1 + 1e-12})["regret"] == 1
    )


@pytest.mark.parametrize(
    ("true", "predicted", "message"),
    [
        ({"a": 0}, {"b": 0}, "must match"),
        ({}, {}, "no candidates"),
        ({"a": 0}, {"a": np.inf}, "cost of 'a'"),
    ],
)
def test_bad_costs_are_refused(true, predicted, message):
    with pytest.raises(opf_jax.InputError, match=message):
        opf_jax.regret_from_costs(true, predicted)


def test_a_lower_mse_with_more_regret_is_named(opf, tmp_path):
    lines = ["model;start;candidate;true;predicted"]
    for start, (model, (true, predicted, *_)) in itertools.product(
        range(5), zip(("close", "far"), WORKED, strict=False)
    ):
        lines += [
            f"{model};{start};{name};{true[name]};{x}"
            for name, x in zip(true, predicted, strict=True)
        ]
    (tmp_path / "x.csv").write_text("\n".join(lines))
    text = opf("regret", "--costs", tmp_path / "x.csv", "--out", tmp_path).stdout
    assert "close has a lower mse than far, yet more regret, by 1.00 [1.00, 1.00]" in text
    assert "relative to these candidates" in text
    assert (tmp_path / "regret.png").exists()


def test_a_bank_is_simulated_once_and_serves_every_kind_of_model(
    opf, best, data, tmp_path, renderer
):
    models = (best, data / "lewm/a_hub", edited(best, tmp_path / "nan.pt", _reward__0__bias=np.nan))
    recipe = (
        "--starts",
        4,
        "--candidates",
        5,
        "--steps",
        15,
        "--policy",
        best,
        "--no-planner",
        "--no-shadows",
    )
    arguments = ("regret", *models, "--bank", tmp_path / "bank.npz", "--json")
    first = json.loads(
        opf(*arguments, "--task", "cheetah-run", *recipe, "--renderer", renderer).stdout
    )
    nan, tdmpc2, lewm = first["models"]
    assert (values(nan)["regret"], "non_finite" in codes(nan)) == (None, True)
    assert (tdmpc2["curve"]["horizon"], lewm["curve"]["horizon"]) == ([1, 2, 3, 4, 5], [5])
    assert "reward_probe" in codes(lewm)
    assert values(tdmpc2)["random_regret"] == pytest.approx(values(lewm)["random_regret"])
    assert json.loads(opf(*arguments).stdout) == first
    assert "this bank is of cheetah-run" in opf(*arguments, "--task", "walker-walk", code=2).stderr
    assert "up to horizon 5" in opf(*arguments, "--horizon", 6, code=2).stderr
