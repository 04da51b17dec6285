"""A rollout by the model's `step` alone, to hold against upstream's."""

import jax


def rollout(model, params, start, actions):
    def advance(state, action):
        state = model.step(params, state, action)
        return state, state

    return jax.lax.scan(advance, start, actions)[1]
