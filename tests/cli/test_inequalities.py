import numpy as np
import pytest

from ccopt import InputError
from ccopt.cli.inequalities import MAX_CHARACTERS, parse_events


def rows(text):
    """Each row as its coefficients by name, and its limit."""
    parsed = parse_events([text], str)
    return [
        (dict(zip(parsed.columns, a, strict=True)), b)
        for a, b in zip(parsed.event.A.tolist(), parsed.event.b.tolist(), strict=True)
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("north + 2*south <= 120", [({"north": 1, "south": 2}, 120)]),
        ("120 ≥ a − b/4", [({"a": 1, "b": -0.25}, 120)]),
        ("-(a - 1)*2 >= 3 b + 1e1", [({"a": 2, "b": 3}, -8)]),
        ("2 a + 1.5 * b <= 50%", [({"a": 2, "b": 1.5}, 0.5)]),
        ("1/2*a <= 1", [({"a": 0.5}, 1)]),
        ("-5 <= a <= 7", [({"a": -1}, 5), ({"a": 1}, 7)]),
        ("abs(a - 1) <= 2", [({"a": 1}, 3), ({"a": -1}, 1)]),
        ("a <= 1 AND b >= 2", [({"a": 1, "b": 0}, 1), ({"a": 0, "b": -1}, -2)]),
        ("'Load [MW]' - `a-b` <= \"it's\"", [({"Load [MW]": 1, "a-b": -1, "it's": -1}, 0)]),
        ("Onshore MW + 309_WIND_1 + süd <= 1", [({"Onshore MW": 1, "309_WIND_1": 1, "süd": 1}, 1)]),
    ],
)
def test_rows(text, expected):
    assert rows(text) == expected


def test_random_expressions_agree_with_their_values():
    rng = np.random.default_rng(0)
    point = {"a": 1.7, "b": -0.3}

    def build(depth):
        if depth == 0:
            name = str(rng.choice(list(point)))
            return name, point[name]
        (s, x), (t, y), k = build(depth - 1), build(depth - 1), int(rng.integers(1, 9))
        forms = [
            (f"{s} - ({t}) / {k}", x - y / k),
            (f"{k} * -({s}) + {t}", -k * x + y),
            (f"({s} - {k}) * 2 - -({t})", (x - k) * 2 + y),
        ]
        return forms[rng.integers(3)]

    for _ in range(50):
        text, value = build(3)
        [(coefficients, limit)] = rows(f"{text} + c <= 0")
        total = sum(a * point.get(name, 0) for name, a in coefficients.items())
        assert total - limit == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it ends"),
        ("a + b", "expected <= or >="),
        ("a == 3", "equality"),
        ("a * b <= 1", "character 3: an event must be linear"),
        ("a**2 <= 1", "must be linear"),
        ("a / 0 <= 1", "divides by zero"),
        ("a <= 1,5", "1200.5"),
        ("a <= 1e999", "too large"),
        ("a - a <= 1", "no column"),
        ("abs(a) >= 1", "bounded from above"),
        ("(a <= 1", "expected '\\)'"),
        ("'a <= 1", "Close the quote"),
        ("print('x') <= 1", "only function"),
        ("(" * 1000 + "a" + ")" * 1000 + "<= 1", "nested at most"),
        ("a+" * MAX_CHARACTERS + "a <= 1", "the limit is 100,000"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        rows(text)


def test_a_long_sum_needs_no_recursion():
    assert rows("a+" * 20_000 + "-" * 5000 + "a <= 1") == [({"a": 20_001}, 1)]
