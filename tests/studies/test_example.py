import pytest

from examples import study
from tests.helpers import codes


@pytest.mark.example
def test_from_training_to_the_latex_table(tmp_path, no_figures):
    result = study.main([str(tmp_path)])
    network, linear = result["methods"]
    assert (network["name"], network["runs"], linear["runs"]) == ("network", 6, 6)
    assert result["pairs"][0]["differs"] and codes(result) == {"inferred_methods"}
    assert network["curve"]["step"] == [100, 200, 300]
    latex = (tmp_path / "paper/study.tex").read_text()
    assert r"{Task} & network & linear \\" in latex
    assert "{pendulum} & 0." in latex and r"{IQM} & \textbf{0." in latex
