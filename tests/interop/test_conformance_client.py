"""The gateway's outbound side passes the conformance suite's client scenarios.

Those on authorization are left out. Each of the rest runs with a client of either era behind the
gateway, so that the gateway both passes a client's work on and does that work for it.
"""

import shlex
import sys

import pytest

from harness.client import CLIENT_OF_ERA, REVISIONS
from harness.conformance import run_suite, scenarios
from harness.paths import INTEROP

CASES = [
    (era, scenario)
    for era in REVISIONS
    for group in scenarios("client", era)
    for scenario in group
    if not scenario.startswith("auth/")
]


@pytest.mark.parametrize("client", CLIENT_OF_ERA.values())
@pytest.mark.parametrize(("era", "scenario"), CASES)
def test_scenario(era, scenario, client):
    adapter = ["env", f"PYTHONPATH={INTEROP}", sys.executable, "-m", "harness.conformance_adapter", client]
    report = run_suite(
        "client",
        *("--command", shlex.join(adapter)),
        *("--scenario", scenario),
        *("--spec-version", REVISIONS[era]),
        *("--timeout", "120000"),
    )
    print(report.output)
    assert report.faults(scenario) == {}
    assert report.status == 0
