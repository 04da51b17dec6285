import jax
import numpy as np
import pytest

from opf_jax.models.params import Params, send_packed


@pytest.mark.parametrize("seed", range(3))
def test_packed_weights_arrive_whatever_their_order_in_memory(seed):
    rng = np.random.default_rng(seed)

    def shuffled(rank):
        array = rng.normal(size=rng.integers(1, 5, rank)).astype(np.float32)
        return array.transpose(rng.permutation(rank))

    floats = [*map(shuffled, range(5)), shuffled(2)[::-1, ::2], shuffled(3)[:0]]
    floats.append(np.broadcast_to(shuffled(1)[:1], (2, 3)))
    others = [np.arange(3), np.float16([1, 2]), np.tanh, 0.5]
    sent_floats, sent_others = send_packed(Params.split((floats, others))).join()
    for sent, array in zip(sent_floats, floats, strict=True):
        assert isinstance(sent, jax.Array)
        np.testing.assert_array_equal(np.asarray(sent), array, strict=True)
    assert all(sent is other for sent, other in zip(sent_others, others, strict=True))
