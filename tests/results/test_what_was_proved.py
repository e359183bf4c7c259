import html
import json

import pytest
from calibration.reserves import normal, reserve

from ccopt.cvxpy import solve


@pytest.mark.parametrize("method", ["cvar", "bonferroni", "refine"])
@pytest.mark.parametrize("cap", [None, -1])
def test_every_view_says_whether_its_proof_concerns_an_approximation(method, cap):
    result = solve(reserve(normal(100), cap=cap)[0], method=method)
    report, is_approximate = result.report(), method != "refine"
    views = [repr(result), repr(result.calibrate()), report.text()]
    for view in views + [report.html()] * (cap is not None):
        words = " ".join(html.unescape(view).split())
        assert (f'concern the "{method}" approximation' in words) == is_approximate
    assert json.loads(report.json())["approximation"] == is_approximate
    assert ("within the approximation" in report.text()) == (is_approximate and cap is None)
