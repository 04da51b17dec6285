"""A user follows the advice in the refusal of an unknown checkpoint."""

import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import opf_jax
from tests.helpers import values
from tests.own.linear_run import QUICK, episodes, true_error, write

NETS = {
    "torch": """
        import torch
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.gain = torch.nn.Parameter(torch.tensor(0.0))
    """,
    "jax": """
        import flax.linen as nn
        class Net(nn.Module):
            def setup(self):
                self.gain = self.param("gain", nn.initializers.zeros, ())
    """,
}
METHODS = """
Net.encode = Net.initial = Net.decode = Net.policy = lambda net, x: x
Net.step = lambda net, z, a: 0.9 * z + net.gain * a
Net.update = lambda net, z, a, seen: seen
Net.state_reward = Net.value = lambda net, z: z[..., 0]
Net.reward = lambda net, z, a: z[..., 0]
Net.heads = lambda net, z: {"reward": z[0], "value": z[0]}
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("episodes.npz", obs=episodes().obs, action=episodes().action)


def saved(framework):
    if framework == "torch":
        torch = pytest.importorskip("torch")
        torch.save({"gain": torch.tensor(0.8)}, "model.pt")
        return "model.pt"
    from flax.serialization import to_bytes

    Path("model.msgpack").write_bytes(to_bytes({"params": {"gain": np.array(0.8, "f")}}))
    return "model.msgpack"


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_the_advice_leads_to_a_score(opf, framework):
    checkpoint = saved(framework)
    refusal = opf("score", checkpoint, "--episodes", "episodes.npz", code=2).stderr
    (command,) = re.findall(rf"`opf (adapter {framework})`", refusal)
    (adapter,) = re.findall(r"--model (\S+\.py)", refusal)
    opf(*command.split())
    write("my_model.py", NETS[framework], METHODS)

    def scored():
        return values(opf_jax.score(checkpoint, "episodes.npz", model=adapter, **QUICK))

    assert scored()["full_f"] == pytest.approx(true_error(0.9, 0.8), rel=1e-4)
    optional = r"# (?=\w+=lambda|pattern =|discount =|def |    return)"
    write(adapter, re.sub(optional, "", Path(adapter).read_text()))
    assert {"reward_error", "value_only_error"} <= scored().keys()


@pytest.mark.parametrize("name", ["model.npz", "model.pkl", "orbax", "folder"])
@pytest.mark.parametrize("command", [["score"], ["sweep", "--out", "out"]], ids=lambda x: x[0])
def test_every_kind_of_unknown_checkpoint_gets_the_advice(opf, name, command):
    np.savez("model.npz", gain=1.0)
    Path("model.pkl").write_bytes(pickle.dumps({"gain": 1.0}))
    write("orbax/_METADATA", "{}")
    write("folder/model.msgpack", "weights")
    assert "`opf adapter jax`" in opf(*command, name, "--episodes", "episodes.npz", code=2).stderr


def test_no_file_is_written_over(opf):
    write("adapter.py", "mine = 1")
    assert "already exists" in opf("adapter", "jax", code=2).stderr
    assert runpy.run_path("adapter.py")["mine"] == 1
    assert opf_jax.adapter("torch", "new/other.py") == {"out": "new/other.py"}
    assert "TorchWorldModel" in Path("new/other.py").read_text()
