"""The lab against the values of an independent implementation."""

import json
from pathlib import Path

import numpy as np
import pytest

from statewise.exact.sources import load
from statewise.exact.summary import summarize

DATA = Path(__file__).parents[1] / "data"
CASES = [
    pytest.param(f"{file}:{case['name']}", case["expected"], id=case["name"])
    for file in (DATA / "tabular.json", DATA / "lqr.json")
    for case in json.loads(file.read_text())["cases"]
]


@pytest.mark.parametrize(("source", "expected"), CASES)
def test_every_reference_case_matches(source, expected):
    found = summarize(load(source))
    assert list(found) == list(expected)
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, rtol=0, atol=1e-8, err_msg=key)
