"""What holds for the whole suite: its own build cache, seeded properties, and no quiet skips."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("OPBOOK_CACHE_DIR", str(Path(__file__).parent / "build" / "cache"))

os.environ["OPBOOK_QUIET"] = "1"  # Progress depends on the clock, and tests read stderr.

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") == "true" and "GPU" not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"In CI only a missing GPU may skip a test: {report.longrepr}"
    return report
