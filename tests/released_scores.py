"""Score each kind of model with whichever opf_jax is imported.

With a release on the path, `python -m tests.released_scores FILE` writes that release's scores.
A kind that the release cannot run is left out.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

import opf_jax as opf

DATA = Path(__file__).parent / "data"
SAMPLE = Path(opf.__file__).parent / "sample"
BEST = SAMPLE / "models/step_40000.pt"
BANK = DATA / "stored/v1/bank.npz"


def numbers_in(node, path=""):
    """Flatten the numbers of some JSON to their paths."""
    if isinstance(node, list | dict):
        children = enumerate(node) if isinstance(node, list) else node.items()
        return {
            k: x for key, child in children for k, x in numbers_in(child, f"{path}/{key}").items()
        }
    return {path: float(f"{node:.7g}")} if isinstance(node, int | float) else {}


def of_result(result):
    parts = ("metrics", "functionals", "probes", "anchors")
    kept = {part: result.get(part) for part in parts}
    kept["curve"] = {k: x for k, x in (result.get("curve") or {}).items() if "full_f" in k}
    kept["episodes"] = (result.get("episodes") or {}).get("full_f")
    return numbers_in(kept)


def of_scores(scores):
    scores = jax.device_get(scores)
    arrays = {**scores.metrics, **{f"alignment.{k}": x for k, x in scores.alignment.items()}}
    finite = {name: [float(x) for x in row if np.isfinite(x)] for name, row in arrays.items()}
    return numbers_in(finite)


def score(*arguments, **options):
    return of_result(opf.score(*arguments, **options))


def regret(*arguments, **options):
    return of_result(opf.regret(*arguments, **options)["models"][0])


def cheetah(scratch, pixels=False):
    """Eight episodes of 40 steps, if need be with frames that show the observation as stripes."""
    full = np.load(SAMPLE / "episodes.npz")
    arrays = {name: full[name][24:, 100 : 140 + (name == "obs")] for name in full}
    if pixels:
        stripes = np.uint8(128 + 100 * np.tanh(arrays["obs"][..., :16])).repeat(4, -1)
        arrays["pixels"] = np.broadcast_to(stripes[..., None, None], (8, 41, 64, 64, 3))
    np.savez(scratch / "cheetah.npz", **arrays)
    return scratch / "cheetah.npz"


def own_jax(**changes):
    from tests.own import twins

    model = replace(twins.JAX_MODEL, **changes)
    return score(twins.weights(), twins.episodes(), model=model, functionals=[twins.SQUARES])


def observe(w, seen, actions):
    from tests.own.twins import JAX_MODEL

    def update(state, row):
        return (JAX_MODEL.update(w, state, *row),) * 2

    first = JAX_MODEL.initial(w, seen[0])
    return jax.numpy.vstack([first, jax.lax.scan(update, first, (actions, seen[1:]))[1]])


def sampling_step(w, state, action, key):
    from tests.own.twins import JAX_MODEL

    return JAX_MODEL.step(w, state, action) + jax.random.normal(key, state.shape) / 10


def own_torch(_):
    from tests.own import twins

    return score(twins.as_tensors(twins.weights()), twins.episodes(), model=twins.torch_twin())


def evaluate(scratch):
    episodes = opf.load_episodes(cheetah(scratch))
    return of_scores(opf.evaluate(*opf.load_model(BEST), episodes, opf.make_plan(episodes)))


def evaluate_rollouts(_):
    from tests.kernel.linear import MODEL, world

    episodes, params = world()
    arrays = [field.swapaxes(0, 1) for field in episodes[:3]]
    done = np.random.default_rng(0).random((40, 12)) < 0.03
    return of_scores(opf.evaluate_rollouts(MODEL, params, *arrays, done, control_anchors=60))


def regret_by_probe(_):
    model = opf.WorldModel(
        encode=lambda w, obs: obs, step=lambda w, z, a: 0.9 * z + jax.numpy.tanh(a @ w["push"])
    )
    push = np.float32(np.random.default_rng(0).normal(size=(6, 17)))
    return regret({"own": {"push": push}}, model=model, bank=BANK)


KINDS = {
    "TD-MPC2": lambda scratch: score(BEST, cheetah(scratch), control_anchors=60),
    "TD-MPC2 with ridge": lambda scratch: score(BEST, cheetah(scratch), probe="ridge"),
    "TD-MPC2 as in the paper": lambda scratch: score(BEST, cheetah(scratch), protocol="paper"),
    "TD-MPC2 on many tasks": lambda scratch: score(
        DATA / "tdmpc2/mt80_new.pt", cheetah(scratch), task="cheetah-run"
    ),
    "TD-MPC2 on frames": lambda scratch: score(DATA / "tdmpc2/rgb.pt", cheetah(scratch, True)),
    "LeWM": lambda _: score(DATA / "lewm/a_hub", DATA / "lewm/episodes.h5"),
    "LeWM with context": lambda _: score(DATA / "lewm/a_hub", DATA / "lewm/episodes.h5", context=2),
    "DreamerV3": lambda _: score(
        DATA / "dreamerv3/cartpole", DATA / "dreamerv3/cartpole_episodes.npz"
    ),
    "DreamerV3 on frames": lambda _: score(DATA / "dreamerv3/pinpad"),
    "tdmpc2-jax": lambda _: score(DATA / "tdmpc2_jax/cheetah"),
    "latents": lambda _: score(latents=DATA / "stored/v1/latents.npz"),
    "JAX with update": lambda _: own_jax(),
    "JAX with observe": lambda _: own_jax(initial=None, update=None, observe=observe),
    "JAX that samples": lambda _: own_jax(step=sampling_step),
    "Torch": own_torch,
    "evaluate": evaluate,
    "evaluate_rollouts": evaluate_rollouts,
    "regret": lambda _: regret(BEST, bank=BANK),
    "regret by a probe": regret_by_probe,
}

if __name__ == "__main__":
    found = {}
    for kind, run in KINDS.items():
        try:
            with tempfile.TemporaryDirectory() as folder:
                found[kind] = run(Path(folder))
        except (AttributeError, TypeError, opf.InputError) as error:
            print(f"{kind} is left out: {error}")
    lines = [f"{json.dumps(kind)}: {json.dumps(numbers)}" for kind, numbers in found.items()]
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
