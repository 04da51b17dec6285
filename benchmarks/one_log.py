"""Print the seconds of one `evaluate_rollouts`: `python one_log.py CKPT`, with any release."""

import statistics
import sys
import timeit

import jax
import numpy as np

import opf_jax as opf


def main(checkpoint: str) -> None:
    model, params = opf.load_model(checkpoint)
    rng = np.random.default_rng(0)
    obs, action, reward = (np.float32(rng.uniform(-1, 1, (1000, 16, *x))) for x in ([17], [6], []))
    arrays = jax.device_put((params, obs, action, reward, rng.random((1000, 16)) < 0.01))

    def log() -> None:
        jax.block_until_ready(opf.evaluate_rollouts(model, *arrays))

    print(statistics.median(timeit.repeat(log, number=1, repeat=8)[1:]))


if __name__ == "__main__":
    main(sys.argv[1])
