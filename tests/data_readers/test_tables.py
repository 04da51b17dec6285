import pytest

from opf_jax import InputError
from opf_jax.data.cost_table import read_costs
from opf_jax.data.returns import read_returns

NAMES = ["step_9.pt", "run/step_10.pt"]


def returns_of(tmp_path, text, names=NAMES):
    (tmp_path / "x.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_returns(tmp_path / "x.csv", names)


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
        ("name,score\nstep_9,1\n", "no header with the columns name, return"),
        ("name,return\n", "no rows"),
        ("name,return\nother,1\n", "no return for any checkpoint"),
        ('name,return\n"step_9,1\n', "cannot be read"),
        ("name,return\nstep_9,1\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_ambiguous_and_bad_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        returns_of(tmp_path, text)


def test_no_name_is_dropped_silently(tmp_path):
    returns, flags = returns_of(tmp_path, "name,return\nstep_9,1\nstep_11,2\nstep_10,n/a\n")
    assert returns == {"step_9.pt": 1}
    assert "'step_11' (line 3)" in flags[0].message
    assert "run/step_10.pt" in flags[1].message
    with pytest.raises(InputError, match=r"could be a/x.pt, b/x.pt"):
        returns_of(tmp_path, "name,return\nx,1\n", ["a/x.pt", "b/x.pt"])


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
