import json
from xml.etree import ElementTree

import pytest

from tests.conformance import reports

CAPABILITIES = {"environments": False, "resume": False, "plugins": True}


@pytest.fixture
def judge(tmp_path):
    def judged(outcomes, status=0, detail="why"):
        checks = [
            {"id": name, "title": "t", "outcome": outcome, "detail": detail} for name, outcome in outcomes.items()
        ]
        (tmp_path / "report.json").write_text(json.dumps({"conformant": True, "checks": checks}))
        return reports.judge(tmp_path / "report.json", CAPABILITIES, status)

    return judged


@pytest.mark.parametrize(
    ("name", "outcome", "verdict"),
    [
        ("S-09", "pass", "passed"),
        ("S-09", "skip", "failed"),
        ("S-09", "fail", "failed"),
        ("S-09", "error", "failed"),
        ("S-09", "novel", "failed"),
        ("EN-07", "skip", "excused"),
        ("EN-07", "fail", "failed"),
        ("E-01", "skip", "failed"),
        ("T-15", "skip", "excused"),
        ("T-12", "skip", "failed"),
        ("P-11", "skip", "failed"),
        ("ME-01", "skip", "failed"),  # Not advertised at all, which is not the same as false.
    ],
)
def test_only_a_skip_behind_a_false_capability_is_excused(judge, name, outcome, verdict):
    assert [check.verdict for check in judge({"D-01": "pass", name: outcome})] == ["passed", verdict]


@pytest.mark.parametrize(("outcomes", "status"), [({}, 0), ({"EN-01": "skip"}, 0), ({"D-01": "pass"}, 2)])
def test_a_run_that_proves_nothing_fails(judge, outcomes, status):
    last = judge(outcomes, status)[-1]
    assert (last.id, last.verdict) == ("suite", "failed")


@pytest.mark.parametrize("content", [None, "", "[]", "{}", '{"checks": [{"id": "D-01"}]}', '{"checks": [3]}'])
def test_an_unreadable_report_fails(tmp_path, content):
    if content is not None:
        (tmp_path / "report.json").write_text(content)
    [check] = reports.judge(tmp_path / "report.json", CAPABILITIES, 0)
    assert check.verdict == "failed"
    assert "no readable report" in check.reason


def test_summary_and_junit_list_what_did_not_pass(judge, tmp_path):
    checks = judge({"D-01": "pass", "EN-01": "skip", "X-07": "skip"}, detail="<b>\x1b[2J\0")
    assert reports.summary("codex", checks).splitlines() == [
        "codex: 1 of 3 checks passed",
        "  excused EN-01: skipped, as the server advertises environments as false",
        "  failed X-07: skip: <b> [2J ",
    ]
    reports.write_junit(tmp_path / "junit.xml", "codex", checks)
    suite = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("3", "1", "1")
    assert [[child.tag for child in case] for case in suite] == [[], ["skipped"], ["failure"]]
