import jax
import pytest


@pytest.fixture(autouse=True)
def _no_implicit_transfers():
    with jax.transfer_guard("disallow"):
        yield
