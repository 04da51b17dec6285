import time
from pathlib import Path

import numpy as np
import pytest

import opf_jax
from opf_jax.watching import lookout, watch
from tests.own import linear_run


@pytest.fixture
def await_a_look(monkeypatch):
    """Return a function that waits until the lookout's thread has seen the run as it is now."""
    begun, look = [], lookout.Lookout.look
    monkeypatch.setattr(lookout.Lookout, "look", lambda self: begun.append(None) or look(self))

    def wait():
        count, deadline = len(begun) + 2, time.monotonic() + 60
        while len(begun) < count:
            assert time.monotonic() < deadline
            time.sleep(0.002)

    return wait


@pytest.fixture
def follow(monkeypatch, no_figures, await_a_look):
    """Watch a run that a generator trains: it goes on to its next `yield` when the watch idles."""
    monkeypatch.setattr(lookout, "POLL_SECONDS", 0.005)
    monkeypatch.setattr(lookout, "SETTLE_SECONDS", 0.02)
    monkeypatch.setattr(watch, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr("opf_jax.watching.report.keep_worst_moment", lambda *_: None)
    monkeypatch.setattr("opf_jax.watching.report._REST", 0)
    monkeypatch.setattr("opf_jax.render.page.write_report", lambda *_: None)
    is_idle = watch._Watch._is_idle

    def run(path, training=(), **options):
        stages = iter(training)

        def has_ended(state):
            if not is_idle(state):
                return False
            if next(stages, "end") == "end":
                return True
            await_a_look()
            state.worked_at = watch.monotonic()
            return False

        monkeypatch.setattr(watch._Watch, "_is_idle", has_ended)
        return opf_jax.sweep(path, **{"out": "out", "watch": True, "idle": 0.05, **options})

    return run


@pytest.fixture
def in_project(tmp_path, monkeypatch):
    """Work in a folder with an adapter and episodes of a linear system, whose true gain is 1."""
    monkeypatch.chdir(tmp_path)
    linear_run.write("adapter.py", linear_run.ADAPTER)
    episodes = linear_run.episodes()
    np.savez("episodes.npz", obs=episodes.obs, action=episodes.action)
    return {"model": "adapter.py", "episodes": Path("episodes.npz"), **linear_run.QUICK}
