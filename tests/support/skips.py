"""A pytest plug-in that ends a run with what was skipped, by its reason."""

import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--ctest-log", type=Path, help="count the skips in this log of CTest's too")


def skipped_by_pytest(reports):
    for report in reports:
        file, _line, reason = report.longrepr
        yield reason.removeprefix("Skipped: "), Path(report.location[0] or file).name


def skipped_by_ctest(log):
    for output in re.split(r"^\d+/\d+ Test: ", log, flags=re.MULTILINE)[1:]:
        name = output.partition("\n")[0]
        for reason in re.findall(r"^\S+: Skipped\n(.*)", output, re.MULTILINE):
            yield reason, f"CTest's {name}"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter, config):
    yield
    skips = list(skipped_by_pytest(terminalreporter.stats.get("skipped", [])))
    if log := config.getoption("--ctest-log"):
        skips += skipped_by_ctest(log.read_text())
    places = defaultdict(Counter)
    for reason, place in skips:
        places[reason][place] += 1
    if places:
        terminalreporter.section("skipped")
    for reason, counts in sorted(places.items(), key=lambda each: -each[1].total()):
        names = [name for name, _count in counts.most_common()]
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        terminalreporter.line(f"{counts.total():5}  {reason} ({', '.join(names[:3])}{more})")
