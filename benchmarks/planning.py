"""TD-MPC2's planner on a batch of episodes, beside the same search in PyTorch."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

from benchmarks import workloads
from benchmarks.harness import Bench, Measurements, measured, ratio_of
from benchmarks.throughput import matrix_rate, products
from conversion.tdmpc2 import TDMPC2
from opf_jax.agents.agent import Acting, Seen, Spec
from opf_jax.agents.batches import BATCH
from opf_jax.architectures.loading import BuiltInLoader
from opf_jax.architectures.tdmpc2.config import MPPI
from opf_jax.commands.demo import SAMPLE
from opf_jax.kernel.choices import PlanSizes, Precision
from opf_jax.models.precision import gains_from

EPISODES = 4
DISCOUNT = 0.99
SPEC = Spec(workloads.TASK, np.zeros(17, np.float32), -np.ones(6), np.ones(6), action_repeat=2)


def _values(model: TDMPC2, latent: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
    latents, total = latent.expand(actions.shape[1], -1), torch.zeros_like(actions[0, :, 0])
    for step, action in enumerate(actions):
        total += DISCOUNT**step * model.reward(latents, action)
        latents = model.step(latents, action)
    last = model.sample(latents)
    heads = [model.q(latents, last, int(head)) for head in torch.randperm(model.num_q)[:2]]
    return (total + DISCOUNT ** len(actions) * torch.stack(heads).mean(0)).nan_to_num()


@torch.inference_mode()
def plan_in_torch(model: TDMPC2, mppi: MPPI, obs: torch.Tensor) -> torch.Tensor:
    """Choose one episode's first action. Like opf-jax, this runs only the two Q heads it uses."""
    latent = model.encode(obs[None])
    latents, from_policy = latent.expand(mppi.from_policy, -1), []
    for _ in range(mppi.horizon):
        from_policy.append(model.sample(latents))
        latents = model.step(latents, from_policy[-1])
    mean = obs.new_zeros(mppi.horizon, 1, len(model.mask))
    std = torch.full_like(mean, mppi.max_std)
    for _ in range(mppi.iterations):
        noise = torch.randn_like(mean.expand(-1, mppi.candidates - mppi.from_policy, -1))
        actions = torch.cat([torch.stack(from_policy), (mean + std * noise).clamp(-1, 1)], dim=1)
        best_values, best = _values(model, latent, actions).topk(mppi.elites)
        elites, weights = actions[:, best], (mppi.temperature * best_values).softmax(0)[:, None]
        mean = (weights * elites).sum(1, keepdim=True)
        variance = (weights * (elites - mean) ** 2).sum(1, keepdim=True)
        std = variance.sqrt().clamp(mppi.min_std, mppi.max_std)
    return elites[0, torch.multinomial(weights[:, 0], 1)]


def _ours(path: Path, obs: np.ndarray, sizes: PlanSizes, precision: Precision) -> Callable[[], Any]:
    agent = BuiltInLoader().agent(path, Acting(SPEC, steps=1, precision=precision, sizes=sizes))
    keys = jax.random.split(jax.random.key(0), len(obs))
    return partial(
        agent.act, jax.device_put(agent.params), agent.init(len(obs)), Seen(obs), keys, 0
    )


def _peer(path: Path, obs: np.ndarray, sizes: PlanSizes, device: str) -> Callable[[], Any]:
    model = TDMPC2(torch.load(path, map_location=device)["model"])
    plan = partial(plan_in_torch, model, MPPI().resized(sizes))
    return lambda: [plan(seen).cpu().numpy() for seen in torch.tensor(obs, device=device)]


def planner(bench: Bench) -> Measurements:
    """Time one step of four episodes at upstream's sizes, without the simulator."""
    sizes = bench.pick(PlanSizes(), PlanSizes(candidates=32, iterations=1))
    paths = {"5M": bench.checkpoint("5M")} | bench.pick(
        {"sample": SAMPLE / "models/step_40000.pt"}, {}
    )
    obs = workloads.episodes(EPISODES).obs[:, 100]
    results = {}
    for name, path in paths.items():
        contenders = {
            "float32": _ours(path, obs, sizes, "float32"),
            "torch": _peer(path, obs, sizes, bench.torch_device),
        }
        if not bench.smoke:
            contenders["light"] = _ours(path, obs, PlanSizes(None, 128, 3), "float32")
        if gains_from("bfloat16") and not bench.smoke:
            contenders["bfloat16"] = _ours(path, obs, sizes, "bfloat16")
        rounds = bench.rounds(contenders, 7)
        for kind, seconds in rounds.items():
            results[f"planner.{name}.{kind}"] = measured(
                EPISODES / np.median(seconds), "steps/s", "higher"
            )
        against = ratio_of(rounds["torch"], rounds["float32"], cpu=1.5, gpu=1.5)
        program = jax.make_jaxpr(contenders["float32"])()
        work = sum(repeats * flops for repeats, flops in products(program))
        if bench.torch_device == "cpu":  # The batch is filled up with episodes that are skipped.
            work = work * EPISODES // BATCH
        share = 100 * work / np.median(rounds["float32"]) / matrix_rate(bench)
        results[f"planner.{name}.against_torch"] = against
        results[f"planner.{name}.share"] = measured(share, "%", "higher")
    return results
