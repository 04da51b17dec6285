"""A user's code cannot spoil standard output, and each of its faults gets one message."""

import sys

import numpy as np
import pytest

from opf_jax import errors
from opf_jax.errors import CodeFault, InputError
from opf_jax.users_code import faults_of, is_users_file


def test_an_exception_keeps_the_traceback_from_the_users_code_on():
    with (
        pytest.raises(CodeFault, match=r"^mine\.py: `load` raised KeyError: 'a'$") as caught,
        faults_of("outer.py", "the sweep"),
        faults_of("mine.py", "`load`"),
    ):
        {}["a"]
    assert caught.value.traceback.splitlines()[1].startswith(f'  File "{__file__}"')


def test_an_exit_is_a_fault_and_an_interrupt_is_not():
    with (
        pytest.raises(CodeFault, match=r"tried to exit the program \(0\)"),
        faults_of("mine.py", "importing it"),
    ):
        sys.exit(0)
    with pytest.raises(KeyboardInterrupt), faults_of("mine.py", "`load`"):
        raise KeyboardInterrupt


def test_a_refusal_names_its_source_once():
    with (
        pytest.raises(InputError, match=r"^mine\.py: no such key$"),
        faults_of("mine.py", "`load`"),
        faults_of("mine.py", "`load`"),
    ):
        raise InputError("no such key")


def test_prints_go_to_standard_error_until_the_last_block_ends(capsys):
    first, second = faults_of("a.py", "`load`"), faults_of("b.py", "`load`")
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)  # Threads may leave in this order.
    print("the user's")
    second.__exit__(None, None, None)
    print("ours")
    assert capsys.readouterr() == ("ours\n", "the user's\n")


def test_whose_file_it_is():
    assert is_users_file(__file__)
    assert is_users_file(errors.__file__.replace("/errors.py", "_adapters/mine.py"))
    assert not any(map(is_users_file, [errors.__file__, np.__file__, "<frozen runpy>"]))
