import itertools
import random
import re
from unittest import mock

import pytest
from support.terminal import cells

from thapi_py.views.text import abbreviation
from thapi_py.views.text.abbreviation import abbreviated
from thapi_py.views.text.fitting import fitted
from thapi_py.views.text.screen import wrapped

pytestmark = pytest.mark.quick

ROWS = [["Name", "Time", "Min", "Max"], ["行列", "1.00ms", "2ns", "30ns"], ["Total", "1.00ms", "", ""]]


@pytest.mark.parametrize(
    ("width", "lines", "dropped"),
    [
        (29, [" Name |   Time | Min |  Max |", " 行列 | 1.00ms | 2ns | 30ns |", "Total | 1.00ms |"], []),
        (28, [" Name |   Time | Min |  Max", " 行列 | 1.00ms | 2ns | 30ns", "Total | 1.00ms |"], []),
        (24, [" Name    Time  Min   Max", " 行列  1.00ms  2ns  30ns", "Total  1.00ms"], []),
        (23, [" Name    Time  Min", " 行列  1.00ms  2ns", "Total  1.00ms"], ["Max"]),
        (17, [" Name    Time", " 行列  1.00ms", "Total  1.00ms"], ["Min", "Max"]),
    ],
)
def test_what_is_given_up_first(width, lines, dropped):
    assert fitted(ROWS, width, 0, [3, 2], hidden_in_last=[2, 3]) == (lines, dropped)


@pytest.mark.parametrize("room", [10, 22, 30, 75])
def test_any_names_stay_apart_and_keep_their_numbers_whole(room):
    chance = random.Random(room)
    words = ["Impl::", "true, ", "false, ", "<1024>", "<10245>", "核", "…", "~1 ", "x" * 40]
    names = list({"".join(chance.choices(words, k=chance.randint(1, 14))) for _ in range(300)})
    names += [f"kernel<{', '.join(each)}>" for each in itertools.product(["true", "false"], repeat=8)]
    shown = abbreviated(names + names[:1], room)
    assert shown.pop() == shown[0] and len(set(shown)) == len(names)
    for name, short in zip(names, shown, strict=True):
        assert cells(short) <= room and (short == name or cells(name) > room)
        assert set(re.findall(r"\d+", re.sub(r"~\d+$", "", short))) <= set(re.findall(r"\d+", name))


def test_both_a_kernel_and_its_work_size_are_kept():
    start, middle = "sycl::detail::RoundedRangeKernel<", "Functor, sycl::item<1, true>, std::less<void>>"
    cases = list(itertools.product(["Push", "Deposit"], ["128", "4096"]))
    shown = abbreviated(
        [f"{start}{kernel}{middle}[{{{size},1,1}}, ordinal: 0]" for kernel, size in cases], 30
    )
    assert all(kernel in name and size in name for (kernel, size), name in zip(cases, shown, strict=True))


def test_the_work_for_each_name_does_not_grow_with_their_number():
    def steps(count):
        measure, compare = mock.Mock(wraps=len), mock.Mock(wraps=abbreviation._shared)
        with mock.patch.multiple(abbreviation, cells_of=measure, _shared=compare):
            abbreviated([f"{'a::' * 20}{number}{'::b' * 20}" for number in range(1000, 1000 + count)], 30)
        return measure.call_count + compare.call_count

    assert steps(400) < 11 * steps(40)


def test_wrapping():
    assert wrapped("行列 " * 3, None) == ["行列 行列 行列 "]
    assert wrapped("took 1.25ms in 行列行列行列", 12) == ["took 1.25ms", "  in", "  行列行列行", "  列"]
    assert wrapped("A | 1 Hosts | 2 Threads", 14, separator=" | ") == ["A | 1 Hosts", "  2 Threads"]
