"""Train a small LeWM on pixels, and log operator-on-F from inside the jitted evaluation step.

    python examples/train_lewm.py train.npz test.npz --out lewm/seed_0 --seed 0

The episode files come from `opf collect --pixels 64`. Each evaluation saves `OUT/step_N`, which
every `opf` command loads.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import opf_jax as opf

FRAMESKIP = 5
SIGREG_WEIGHT = 0.09
SIGREG_DIRECTIONS = 128


def small_config(action_dim: int, image_size: int) -> opf.LeWMConfig:
    """About 0.3M parameters and 17 tokens a frame, so that two CPU cores train it in minutes."""
    return opf.LeWMConfig(
        block_dim=FRAMESKIP * action_dim,
        frameskip=FRAMESKIP,
        image_size=image_size,
        patch_size=image_size // 4,
        encoder_dim=64,
        encoder_layers=2,
        encoder_heads=2,
        encoder_mlp_dim=128,
        latent_dim=32,
        projector_dim=256,
        action_rank=FRAMESKIP * action_dim,
        action_mlp_dim=128,
        predictor_dim=64,
        predictor_layers=2,
        predictor_heads=2,
        predictor_head_dim=32,
        predictor_mlp_dim=256,
        predictor_output_dim=64,
        prediction_dim=256,
    )


def sigreg(latents: jax.Array, directions: jax.Array) -> jax.Array:
    """How far latents [T, B, D] are from a standard normal along unit `directions` [D, P].

    This is the Epps-Pulley statistic: the weighted distance between characteristic functions.
    """
    knots = jnp.linspace(0, 3, 17)[:, None, None]
    normal = jnp.exp(-(knots**2) / 2)
    weights = (normal * 3 / 8).at[::16].multiply(0.5)
    angles = knots[..., None] * (latents @ directions)[None]
    distance = (jnp.cos(angles).mean(2) - normal) ** 2 + jnp.sin(angles).mean(2) ** 2
    return latents.shape[1] * (weights * distance).sum(0).mean()


def sample(
    episodes: opf.Episodes, stats: dict[str, np.ndarray], history: int, size: int, rng: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Frames [B, history+1, H, W, 3] one block apart, and the z-scored blocks between them."""
    span, lengths = history * FRAMESKIP, episodes.lengths()
    episode = rng.choice(np.flatnonzero(lengths >= span), (size, 1))
    start = rng.integers(lengths[episode] - span + 1)
    actions = (episodes.action[episode, start + np.arange(span)] - stats["mean"]) / stats["std"]
    frames = episodes.pixels[episode, start + np.arange(0, span + 1, FRAMESKIP)]
    return frames, actions.reshape(size, history, -1)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--evaluate-every", type=int, default=500)
    args = parser.parse_args(argv)

    train, test = opf.load_episodes(args.train), opf.load_episodes(args.test)
    actions = train.action[np.arange(train.shape[1]) < train.lengths()[:, None]]
    stats = {"mean": actions.mean(0), "std": np.maximum(actions.std(0), 1e-8)}
    config = small_config(actions.shape[1], train.pixels.shape[2])
    module, rng = opf.LeWM(config), np.random.default_rng(args.seed)
    next_batch = partial(sample, train, stats, config.history, args.batch, rng)
    schedule = optax.warmup_cosine_decay_schedule(0, 2e-3, args.steps // 20, args.steps)
    optimiser = optax.chain(optax.clip_by_global_norm(1), optax.adamw(schedule, weight_decay=1e-3))

    @jax.jit
    def train_step(variables: Any, state: Any, batch: Any, key: jax.Array) -> tuple[Any, Any, Any]:
        directions = jax.random.normal(key, (config.latent_dim, SIGREG_DIRECTIONS))
        directions /= jnp.linalg.norm(directions, axis=0, keepdims=True)

        def loss(params: Any) -> tuple[jax.Array, Any]:
            (latents, predicted), updated = module.apply(
                variables | {"params": params}, *batch, train=True, mutable="batch_stats"
            )
            error = jnp.mean((predicted - latents[:, 1:]) ** 2)
            return error + SIGREG_WEIGHT * sigreg(latents.swapaxes(0, 1), directions), updated

        (value, updated), grads = jax.value_and_grad(loss, has_aux=True)(variables["params"])
        updates, state = optimiser.update(grads, state, variables["params"])
        params = optax.apply_updates(variables["params"], updates)
        return variables | updated | {"params": params}, state, value

    # The plan is made once, on the host; `evaluate` is then a pure function like any other.
    test = jax.device_put(test._replace(pixels=np.asarray(test.pixels)))
    plan = opf.make_plan(test, horizon=FRAMESKIP, stride=FRAMESKIP, probe="ridge", resamples=200)
    model = opf.lewm_world_model(config)

    @jax.jit
    def evaluation_step(variables: Any, episodes: opf.Episodes, plan: opf.Plan) -> Any:
        metrics = opf.evaluate(model, variables, episodes, plan).metrics
        return {
            name: metrics[name].value for name in ("full_f", "shared_f", "persistence.shared_f")
        }

    key = jax.random.key(args.seed)
    variables = {**jax.jit(module.init)(key, *next_batch()), "action_stats": stats}
    state = optimiser.init(variables["params"])
    for step in range(1, args.steps + 1):
        step_key = jax.random.fold_in(key, step)
        variables, state, loss = train_step(variables, state, next_batch(), step_key)
        if step % args.evaluate_every == 0 or step == args.steps:
            logged = {"loss": loss} | evaluation_step(variables, test, plan)
            print(f"step {step}", *(f"{name} {x:.3f}" for name, x in logged.items()), flush=True)
            opf.save_lewm(args.out / f"step_{step}", config, variables)


if __name__ == "__main__":
    main()
