import re

import pytest
from scipy import stats

import opf_jax
from opf_jax import InputError
from opf_jax.data.cost_table import read_costs
from opf_jax.data.returns.rows import ReturnsQuery
from opf_jax.files.names import step_in_name
from opf_jax.jobs.returns import known_returns
from opf_jax.options import Options

NAMES = ["step_9.pt", "run/step_10.pt"]


def known(tmp_path, text, names=NAMES, folder="/x", **choices):
    (tmp_path / "x.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    checkpoints = [ReturnsQuery(name, f"{folder}/{name}", step_in_name(name)) for name in names]
    return known_returns(
        Options(returns=tmp_path / "x.csv", **{f"returns_{key}": x for key, x in choices.items()}),
        checkpoints,
    )


def returns_of(*arguments, **choices):
    found = known(*arguments, **choices)
    return {name: summary.mean for name, summary in found.by_name.items()}, found.flags


@pytest.mark.parametrize(
    "text",
    [
        "name,return\nstep_9.pt,5.5\nrun/step_10.pt,-1200\n",
        "\ufeffname,return\r\nstep_9.pt,5.5\r\nrun\\step_10.pt,-1200",
        "name;return\nstep_9.pt;5,5\nrun/step_10.pt;-1200,000\n",
        'name,return\n"step_9.pt","5,5"\nrun/step_10.pt,"-1,2E+03"\n',
        "Return \t NAME\n5.5\tstep_9\n\u22121200\tstep_10\n",
        "My run, 2\n\n Name , Return ,\n\n step_9 , 5.5 ,\n,,\n/x/run/step_10.pt,-1200,\n\n",
        "name      return\nstep_9    5.5\nstep_10   -1200\n",
        "| name | return |\n|---|--:|\n| step_9.pt | 5.5 |\n| step_10.pt | -1200 |\n",
        "sep=;\nname;return\nSTEP_9.PT;5.5\nname;return\nstep_10;-1200\n",
        ",name,return\n0,step_9.pt,5.5\n1,step_10.pt,-1200\n",
        "name\treturn\r\nstep_9\t5.5\r\nstep_10\t-1200\r\n".encode("utf-16"),
        "Größe ±\nname;return\nstep_9;5,5 ± 1\nstep_10;-1200\n".encode("cp1252"),
        "name    note  return\nstep_9        5.5\nstep_10 last  -1200\n",
        "step,episode_reward\n9.0,5.5\n10.0,-1200\n",
        "frame,step,episode_reward,episode_length\n18,9,5.5,500\n20,10,-1200,500\n",
        "Wall time,Step,Value\n1.7e9,9,5.5\n1.8e9,10,-1200\n",
        "[[1.7e9, 9, 5.5], [1.8e9, 10, -1200]]",
        '"Step","a - eval/return","a - eval/return__MIN"\n"9","5.5","1"\n"10","-1200","1"\n',
        "step,train/reward,eval/reward,eval/reward_std\n9,0,5.5,1\n10,0,-1200,1\n",
        '{"step": 9, "loss": 1}\n{"step": 9, "eval/score": 5.5}\n'
        '{"step": 10, "eval": {"score": -1200}}\n{"step": 11, "epis',
    ],
)
def test_forms_that_people_save_give_the_clean_result(tmp_path, text):
    assert returns_of(tmp_path, text) == ({"step_9.pt": 5.5, "run/step_10.pt": -1200}, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name;return\nstep_9;1,200\n", "line 2.*decimals or thousands"),
        ("name;return\nstep_9;1.200\nstep_10;5,5\n", "line 3.*commas and points"),
        ("name,return\n\nstep_9,5,5\n", "line 3.*more cells"),
        ("name,return\nstep_9,5 pts\n", "line 2.*not a plain number"),
        ("name,return\nstep_9,inf\n", "line 2.*infinite"),
        ("name,return\nstep_9,1\nstep_9.pt,2\n", "line 3.*already has a return on line 2"),
        ("name,return,Return\nstep_9,1,2\n", "appears twice"),
        ("name,speed\nstep_9,1\n", "--returns-column: speed"),
        ("who,what\nstep_9,1\n", "no header with the columns name or step"),
        ("name;return\nstep_9;619\nstep_10;1.552\n", "line 3.*decimals or thousands"),
        ("name note return\nstep_9 5\n", "line 2.*fewer cells"),
        ("step,a - return,b - return\n9,1,2\n", "several columns.*a - return, b - return"),
        ("step,reward,seed\n9,1,1\n9,2,2\n", "seeds 1, 2; say with --returns-seed"),
        ("step,reward\n900,1\n1000,2\n", "900 to 1000, match none"),
        ('{"step": 9, "score": 1}\n{"st\n{"step": 10, "score": 1}', "line 2: not a line of JSON"),
        ('{"step": 9, "returns": [1, 2]}', "line 1.*a list; give each number a row"),
        ("name,return\n", "no rows"),
        ("name,return\nother,1\n", "no return for any checkpoint"),
        ('name,return\n"step_9,1\n', "cannot be read"),
    ],
)
def test_ambiguous_and_bad_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        returns_of(tmp_path, text)


def test_no_name_is_dropped_silently(tmp_path):
    returns, flags = returns_of(tmp_path, "name,return\nstep_9,1\nstep_11,2\nstep_10,n/a\n")
    assert returns == {"step_9.pt": 1}
    assert "'step_11' (line 3)" in flags[0].message
    with pytest.raises(InputError, match=r"could be a/x.pt, b/x.pt"):
        returns_of(tmp_path, "name,return\nx,1\n", ["a/x.pt", "b/x.pt"])


@pytest.mark.parametrize(
    ("typed", "outcome"),
    [
        ("seed1/step_9.pt", []),
        ("./logs/seed1/step_9", []),
        ("/cluster/old/seed1/step_9.pt", ["moved_returns"]),
        ("seed2/step_9.pt", None),
        ("baseline/step_9.pt", None),
        ("/cluster/logs/seed2/step_9.pt", None),
    ],
)
def test_another_runs_returns_are_not_used(tmp_path, typed, outcome):
    arguments = (tmp_path, f"name,return\n{typed},1\n", ["step_9.pt"], "/home/logs/seed1")
    if outcome is None:
        with pytest.raises(InputError, match="match nothing"):
            known(*arguments)
    else:
        assert [flag.code for flag in known(*arguments).flags] == outcome


def test_the_seed_comes_from_the_setting_or_the_path(tmp_path):
    log = "step,reward,seed\n9,1,1\n9,2,2\n"
    assert returns_of(tmp_path, log, ["step_9.pt"], seed=2)[0] == {"step_9.pt": 2}
    names = ["seed_1/step_9.pt", "seed_2/step_9.pt"]
    assert returns_of(tmp_path, log, names)[0] == dict(zip(names, [1, 2], strict=True))
    with pytest.raises(InputError, match="same step"):
        known(tmp_path, "step,reward\n9,1\n", names)
    log = "step,a - return,b - return\n9,1,2\n"
    assert returns_of(tmp_path, log, column="B - return")[0] == {"step_9.pt": 2}


@pytest.mark.parametrize(
    "text",
    [
        "name,episode,return\nstep_9,0,1\nstep_9,1,2\nstep_9,2,6\n",
        "step,score\n9,1\n9,2\n9,6\n",
        f"name,return,return_sem\nstep_9,3,{stats.sem([1, 2, 6])}\n",
    ],
)
def test_episodes_give_a_mean_and_its_standard_error(tmp_path, text):
    found = known(tmp_path, text).by_name["step_9.pt"]
    assert (found.mean, found.standard_error) == pytest.approx((3, stats.sem([1, 2, 6])))


@pytest.mark.parametrize(
    ("steps", "expected", "how"),
    [
        ([96, 170, 203, 900], [0, 2], "nearest logged step.*96 for step_100.pt, 203 for"),
        ([200, 400, 600], [0, 1, 2], "2 times its step"),
    ],
)
def test_steps_that_are_not_equal_are_matched_openly(tmp_path, steps, expected, how):
    log = "step,reward\n" + "".join(f"{step},{row}\n" for row, step in enumerate(steps))
    returns, (flag,) = returns_of(tmp_path, log, ["step_100.pt", "step_200.pt", "step_300.pt"])
    assert list(returns.values()) == expected
    assert re.search(how, flag.message)


def test_stats_reads_spreads_and_percentages_and_names_the_rest(tmp_path):
    (tmp_path / "x.csv").write_text(
        "model,return,full_f,success,size\n"
        "a,13,0.9 ± 0.1,5%,small\nb,26,0.3 ± 0.1,40%,big\nc,91,0.28 ± 0.1,90%,big\n",
        encoding="utf-8",
    )
    result = opf_jax.stats(tmp_path / "x.csv", "return")
    found = {name: correlation["value"] for name, correlation in result["spearman"].items()}
    assert found == pytest.approx({"full_f": -1, "success": 1})
    assert result["flags"][0]["message"].endswith("size.")


def test_names_stay_text(tmp_path):
    assert returns_of(tmp_path, "name,return\n007,1\nNA,2\n", ["007.pt", "7.pt", "NA.pt"])[0] == {
        "007.pt": 1,
        "NA.pt": 2,
    }


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("m,a,0,1\nm,a,0,2", "line 3.*duplicate"),
        ("m,a,0,1\nm,,0,2", "line 3.*candidate is empty"),
        ("m,a,0,1\nm,b,nan,2", "line 3.*true cost"),
        ("m,a,0,inf", "line 2.*predicted cost"),
        ("m,a,0,1\nm,b,1,", "line 3.*predicted cost"),
        ("m,a,0,1\nm,b,1,2\nn,a,0,1", "line 3.*'n' has no row"),
        ("m,a,0,1\nn,a,5,1", "line 3.*same true costs"),
    ],
)
def test_bad_costs_name_their_row(tmp_path, rows, message):
    (tmp_path / "x.csv").write_text(f"model,candidate,true,predicted\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read_costs(tmp_path / "x.csv")
