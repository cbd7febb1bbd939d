"""Computing in the standard floating-point mode, whatever the thread's own is."""

import pytest
from float_modes import current_mode, every_mode, in_mode

from inbounds.support import float_mode


def compute(least=5e-324, ten=10.0):
    return (least * 3).hex(), (1 / ten).hex(), (3 / ten).hex()


@every_mode
def test_the_standard_mode_is_set_and_the_threads_own_comes_back(mode):
    expected = compute()
    assert float_mode.is_standard()
    with in_mode(mode):
        assert compute() != expected and not float_mode.is_standard()
        with float_mode.standard():
            assert compute() == expected and current_mode() is None
        assert float_mode.in_standard(compute)() == expected
        with pytest.raises(ZeroDivisionError):
            float_mode.in_standard(compute)(ten=0.0)
