import pytest

from octavegan.experiments import claims
from octavegan.experiments.design import Claim

T_975 = 4.302653  # Student's t with two degrees of freedom, from a table


def row(**by_seed):
    runs = [
        {"seed": int(seed[1:]), "scores": {"swd": swd}, "protocol": {"reals": {"digest": "same"}}}
        for seed, swd in by_seed.items()
    ]
    return {"mean": {"swd_floor": 0, "swd": 0}, "runs": runs}


def test_the_interval_is_students():
    found = claims.judged([2, 3, 4])
    assert found["interval"] == pytest.approx([3 - T_975 / 3**0.5, 3 + T_975 / 3**0.5])
    assert (found["gain"], found["verdict"]) == (3, "held")


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ([-2, -3, -4], "did not hold"),
        ([1, 2, 3], "cannot tell"),  # a one-sided test would pass it
        ([5], "cannot tell"),
        ([0, 0], "cannot tell"),
    ],
)
def test_a_verdict_needs_an_interval_on_one_side_of_zero(gains, verdict):
    assert claims.judged(gains)["verdict"] == verdict


def test_rows_are_paired_by_seed_so_that_a_lucky_seed_cancels():
    rows = {"a": row(s0=10, s1=50, s2=90, s3=1), "b": row(s2=94, s0=12, s1=53)}
    found = claims.tested(Claim("A is better", "swd", "a", "b"), rows)
    assert (found["seeds"], found["means"], found["gain"]) == (3, [50, 53], 3)
    assert found["verdict"] == "held"
    assert claims.tested(Claim("", "swd", "b", "a"), rows)["verdict"] == "did not hold"
    assert claims.tested(Claim("", "swd", "b", 60.0), rows)["gain"] == 7
    assert claims.tested(Claim("", "swd", "a", "missing"), rows) is None
