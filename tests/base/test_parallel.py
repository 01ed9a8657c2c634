import threading

import pytest
from support import TIMEOUT

from thapi_py.base.parallel import Budget

pytestmark = pytest.mark.quick


def test_a_claim_waits_until_it_fits_and_an_oversized_one_works_alone():
    budget, entered = Budget(10), threading.Event()

    def oversized():
        with budget.claim(99):
            entered.set()

    thread = threading.Thread(target=oversized, daemon=True)
    with budget.claim(4):
        with budget.claim(6):
            thread.start()
        assert not entered.wait(0.1)
    assert entered.wait(TIMEOUT)
