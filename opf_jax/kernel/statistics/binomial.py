"""Exact statistics of successes and failures. SciPy is imported late, since few runs need it."""

from opf_jax.kernel.statistics.bootstrap import TAIL


def binomial_interval(successes: int, trials: int) -> tuple[float, float]:
    """Return Clopper and Pearson's interval, which holds any rate at least 95% of the time."""
    from scipy.special import betaincinv

    failures = trials - successes
    low = betaincinv(successes, failures + 1, TAIL) if successes else 0
    high = betaincinv(successes + 1, failures, 1 - TAIL) if failures else 1
    return float(low), float(high)


def is_clear_lead(wins: int, losses: int, rivals: int = 1) -> bool:
    """Return whether the sign test of paired trials, without their ties, finds a lead.

    The level is divided among the `rivals` that the leader was chosen from.
    """
    from scipy.special import bdtr

    return wins > losses and bool(bdtr(losses, wins + losses, 0.5) < TAIL / rivals)
