"""Numbers are written as people write them."""

import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opf_jax.results.records.checkpoint import as_float
from opf_jax.results.words.numbers import shown, span, with_standard_error


@pytest.mark.parametrize(
    ("value", "spec", "text"),
    [
        (0.44, "#.3g", "0.440"),
        (99.96, "#.3g", "100"),
        (999.6, "#.3g", "1000"),
        (1234567.8, "#.3g", "1234568"),
        (0.0000123456, "#.3g", "0.0000123"),
        (3e30, "#.3g", "3.00e+30"),
        (-12345.6, ".4g", "-12346"),
        (-0.001, "+.2f", "0.00"),
        (0.5, "+.2f", "+0.50"),
        (1e-6, "g", "0.000001"),
        (None, ".2f", "–"),
        (math.nan, ".2f", "–"),
    ],
)
def test_examples(value, spec, text):
    assert shown(value, spec) == text


@given(st.floats(-6, 8.9), st.sampled_from([-1, 1]), st.sampled_from([".2g", "#.3g", ".4g"]))
def test_a_number_of_ordinary_size_is_plain_and_keeps_its_digits(exponent, sign, spec):
    value = sign * 10**exponent
    assert re.fullmatch(r"-?\d+(\.\d+)?", shown(value, spec))
    assert float(shown(value, spec)) == pytest.approx(value, rel=5 * 10 ** -int(spec[-2]))


def test_errors_have_no_exponent_and_zero_has_no_sign():
    assert with_standard_error(-451.27, 163.2) == "-451.3 ± 163 (standard error)"
    assert with_standard_error(-451.27, math.nan) == "-451.3"
    assert span([0.0, -0.0]) == "[0.00, 0.00]"
    assert str(as_float(-0.0)) == "0.0"
