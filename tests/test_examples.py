import numpy as np
import pytest

import opf_jax as opf
from examples import recurrent, train_lewm
from tests.helpers import codes, values


def test_memory_matters():
    errors = recurrent.main()
    assert errors["with memory"] < 0.15 < 0.6 < errors["without"]


def test_training_logs_what_opf_scores_afterwards(short_episodes, tmp_path, capsys):
    arrays, file = dict(np.load(short_episodes)), str(tmp_path / "x.npz")
    tiles = np.uint8(128 + 100 * np.tanh(arrays["obs"][..., :12])).reshape(8, 41, 2, 2, 3)
    np.savez(file, **arrays, pixels=tiles.repeat(4, 2).repeat(4, 3))
    train_lewm.main([file, file, "--out", str(tmp_path), "--steps", "1", "--batch", "8"])
    words = capsys.readouterr().out.split()
    result = opf.score(tmp_path / "step_1", file, stride=5, controls=False)
    assert values(result)["full_f"] == pytest.approx(
        float(words[words.index("full_f") + 1]), rel=5e-3
    )
    assert not any(code.startswith("assumed") for code in codes(result))
