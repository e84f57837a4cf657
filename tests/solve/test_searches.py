import pytest

from planner.solve.searches import last_passing, rounded_down


@pytest.mark.parametrize("guess", [None, -5, 0, 3, 9, 40])
def test_bisection_finds_what_a_scan_finds_and_stays_in_its_range(guess):
    for limit in range(-2, 25):

        def passes(number, limit=limit):
            assert 2 <= number <= 20
            return number <= limit

        assert last_passing(passes, 2, 20, guess) == max(filter(passes, range(2, 21)), default=1)


def test_rounding_down_keeps_three_digits():
    assert [rounded_down(x) for x in (12.39, 999.9, 1000, 0.010009)] == [12.3, 999, 1000, 0.01]
