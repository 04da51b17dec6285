"""Describe the public surface of whichever opf_jax is imported.

Run in the checkout of a release, `python released.py FILE` writes that release's description.
Only public names are used, so that the same script describes every release.
"""

import inspect
import json
import sys
import tempfile
from pathlib import Path

import click
import jax
import numpy as np

import opf_jax as opf
from opf_jax.cli import main

DATA = Path(__file__).parent / "data"
SAMPLE = Path(opf.__file__).parent / "sample"


def parameters_of(function):
    """Each parameter's name, whether it can be given by position, and its default."""
    return [
        {
            "name": parameter.name,
            "positional": parameter.kind is parameter.POSITIONAL_OR_KEYWORD,
            "default": None if parameter.default is parameter.empty else repr(parameter.default),
        }
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind is not parameter.VAR_KEYWORD
    ]


def signatures():
    """The parameters of every public function, and of the classes that users construct."""
    opaque = {"InputError", "Plan", "LeWM"}
    return {name: parameters_of(getattr(opf, name)) for name in set(opf.__all__) - opaque}


def command_line():
    """Each command's options, with the values that a choice allows."""
    commands = {}
    for name in main.list_commands(None):
        options = [x for x in main.get_command(None, name).params if isinstance(x, click.Option)]
        commands[name] = {
            spelling: list(getattr(option.type, "choices", ()))
            for option in options
            for spelling in option.opts
        }
    return commands


def key_paths(node, path=""):
    """The dotted path of every key in some JSON. The items of a list share their paths."""
    if isinstance(node, list):
        return {inner for item in node for inner in key_paths(item, f"{path}[]")}
    if not isinstance(node, dict):
        return set()
    paths = {f"{path}.{key}" for key in node}
    for key, child in node.items():
        paths |= key_paths(child, f"{path}.{key}")
    return paths


def outputs(scratch):
    """The keys of what each command returns and of the files that it writes."""
    v1 = DATA / "stored/v1"
    episodes, bank = v1 / "episodes.npz", v1 / "bank.npz"
    models = [SAMPLE / f"models/step_{step}.pt" for step in (1000, 12000, 40000)]
    costs = scratch / "costs.csv"
    costs.write_text("model,candidate,true,predicted\na,x,0,2\na,y,1,1\nb,x,0,10\nb,y,1,11\n")
    results = {
        "score": opf.score(models[0], episodes, probe="ridge"),
        "score of LeWM": opf.score(DATA / "lewm/a_hub", DATA / "lewm/episodes.h5", controls=False),
        "score of latents": opf.score(latents=v1 / "latents.npz"),
        "compare": opf.compare(
            models,
            episodes,
            out=scratch / "sweep",
            returns=SAMPLE / "returns.csv",
            bank=bank,
            groups={"early": "step_1*"},
        ),
        "regret": opf.regret(models, bank=bank),
        "regret of costs": opf.regret(costs=costs),
        "regret_from_costs": opf.regret_from_costs({"x": 0}, {"x": 1}),
        "stats": opf.stats(scratch / "sweep", "return", given="reward_error"),
        "collect": opf.collect("cheetah-run", scratch / "played.npz", num_episodes=2, steps=3),
        "export": opf.export(models[0], episodes, scratch / "latents.npz"),
        "convert": opf.convert(models[0], scratch / "converted"),
    }
    results["opf.json"] = json.loads((scratch / "converted/opf.json").read_text())
    keys = {name: sorted(key_paths(result)) for name, result in results.items()}
    opf.regret(models[0], task="cheetah-run", bank=scratch / "bank.npz", starts=1, steps=5)
    for name in ("played.npz", "latents.npz", "bank.npz", "sweep/resamples.npz"):
        keys[name] = sorted(np.load(scratch / name))
    keys["results.csv"] = (scratch / "sweep/results.csv").read_text().split("\n")[0].split(",")
    keys["files of a sweep"] = sorted(path.name for path in (scratch / "sweep").iterdir())
    return keys


def records():
    """The fields of the records that the kernel returns, in the order in which they unpack."""
    episodes = opf.load_episodes(DATA / "stored/v1/episodes.npz")
    model, params = opf.load_model(SAMPLE / "models/step_1000.pt")
    plan = opf.make_plan(episodes, probe="ridge")
    shapes = jax.eval_shape(lambda: opf.evaluate(model, params, episodes, plan))
    scores = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    vector = np.arange(4.0)
    found = {
        "episodes": episodes,
        "scores": scores,
        "status": scores.status,
        "probes": scores.probes,
        "estimate": scores.metrics["full_f"],
        "regret": opf.planning_regret(vector, vector),
        "rank interval": opf.spearman_interval(vector, np.eye(4), vector),
    }
    fields = {}
    for name, record in found.items():
        assert len(list(record)) == len(record._fields)
        fields[name] = list(record._fields)
    for name in ("metrics", "resampled", "functionals", "curve", "episode_errors", "alignment"):
        fields[f"scores.{name}"] = sorted(getattr(scores, name))
    return fields


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        surface = {
            "names": sorted(opf.__all__),
            "signatures": signatures(),
            "command_line": command_line(),
            "outputs": outputs(Path(folder)),
            "records": records(),
        }
    Path(sys.argv[1]).write_text(json.dumps(surface, indent=1, sort_keys=True) + "\n")
