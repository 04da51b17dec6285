"""The real huggingface_hub client, offline, on a cache laid out here."""

import shutil

import huggingface_hub.constants
import pytest

import opf_jax as opf
from opf_jax.architectures.discovery import discover, locate
from tests.helpers import read_weights


@pytest.fixture(autouse=True)
def _cache(data, tmp_path, monkeypatch):
    repo, commit = tmp_path / "models--owner--repo", "a" * 40
    (repo / "refs").mkdir(parents=True)
    (repo / "refs" / "main").write_text(commit)
    (repo / "refs" / "refs" / "pr").mkdir(parents=True)
    (repo / "refs" / "refs" / "pr" / "1").write_text(commit)
    shutil.copytree(data / "lewm" / "a_hub", repo / "snapshots" / commit)
    (repo / "snapshots" / commit / "control").mkdir()
    shutil.copy(data / "tdmpc2" / "single_old.pt", repo / "snapshots" / commit / "control")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


@pytest.mark.parametrize("revision", ["refs/pr/1", "refs%2Fpr%2F1"])
def test_a_revision_can_have_slashes(revision):
    assert locate(f"hf://owner/repo@{revision}/control/single_old.pt").name == "single_old.pt"


def test_files_folders_and_globs():
    assert read_weights("hf://owner/repo/control/single_old.pt").architecture == "tdmpc2"
    assert read_weights("hf://owner/repo@main").config.predictor_heads == 4
    assert list(discover(["hf://owner/repo/control/*.pt"])) == ["single_old.pt"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("hf://owner", "write hf://"),
        ("hf://owner/repo/x.pt", "has no x.pt"),
        ("hf://owner/other", "could not be downloaded"),
    ],
)
def test_what_is_not_there_is_named(path, message):
    with pytest.raises(opf.InputError, match=message):
        locate(path)
