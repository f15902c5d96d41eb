"""Runs each test in a new process, because installing berth into a framework cannot be undone."""

import os
import subprocess
import sys

import pytest

CHILD_VARIABLE = "BERTH_TEST_CHILD"
SKIP_STATUS = 77


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if CHILD_VARIABLE in os.environ:
        return None
    marker = pyfuncitem.get_closest_marker("environment")
    environment = {**os.environ, **(marker.kwargs if marker else {}), CHILD_VARIABLE: "1"}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # A plugin could import a framework.
    command = [sys.executable, "-B", "-m", "pytest", "-qq", "-s", f"{pyfuncitem.path}::{pyfuncitem.name}"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200, check=False)
    if result.returncode == SKIP_STATUS:
        pytest.skip(result.stdout.partition("Exit: ")[2].splitlines()[0].strip("! "))
    if result.returncode != 0:
        pytest.fail(f"exit status {result.returncode}\n{result.stdout}{result.stderr}", pytrace=False)
    return True


def pytest_runtest_logreport(report):
    if CHILD_VARIABLE in os.environ and report.skipped:
        pytest.exit(report.longrepr[2].removeprefix("Skipped: "), SKIP_STATUS)
