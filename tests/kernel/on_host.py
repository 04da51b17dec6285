"""Score a model as the commands do, which compiles far less than `opf.evaluate`."""

import jax

import opf_jax as opf
from opf_jax.kernel.scoring import score
from opf_jax.models.model import weights_of
from opf_jax.models.running import has_finite_weights, open_runner


def plan_on_host(episodes, **options):
    return jax.device_get(opf.make_plan(episodes, **options))


def score_on_host(model, params, episodes, plan, functionals=(), discount=0.99, observables=None):
    settings = {"chunk": plan.chunk, "precision": plan.precision, "functionals": tuple(functionals)}
    with open_runner(model, params, episodes, plan.frames, **settings) as runner:
        return score(
            runner,
            episodes,
            plan,
            discount=discount,
            observables=observables,
            user_weights=weights_of(functionals),
            finite_weights=has_finite_weights(model, params),
        )
