"""Judges the suite's JSON report. Its exit status is not enough: that is 0 however many checks were skipped."""

import json
import re
from dataclasses import dataclass
from xml.etree import ElementTree

# The capability that a check, or a whole series, needs. The report itself does not say.
GATES = {
    "B": "session_branching",
    "EN": "environments",
    "ME": "memories",
    "P": "plugins",
    "R": "session_sharing",
    "F-10": "harness_idempotency",
    "T-13": "input_requests",
    "T-14": "input_requests",
    "T-15": "resume",
    "X-09": "files_input",
}
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")  # Unfit for a terminal, or for XML.


@dataclass(frozen=True)
class Check:
    id: str
    title: str
    verdict: str  # passed, excused or failed
    reason: str = ""


def judge(path, capabilities, exit_status):
    """The report's checks, and one more that failed if the run itself went wrong."""
    try:
        checks = [_judge_one(entry, capabilities) for entry in json.loads(path.read_bytes())["checks"]]
    except (OSError, ValueError, LookupError, TypeError) as error:
        return [_broken_run(f"it exited with {exit_status} and left no readable report: {error!r}")]
    if not any(check.verdict == "failed" for check in checks):
        if exit_status:
            checks.append(_broken_run(f"it exited with {exit_status}, though its report shows no failure"))
        elif not any(check.verdict == "passed" for check in checks):
            checks.append(_broken_run("no check ran"))
    return checks


def summary(base, checks):
    passed = sum(check.verdict == "passed" for check in checks)
    others = (f"  {check.verdict} {check.id}: {check.reason}" for check in checks if check.verdict != "passed")
    return "\n".join([f"{base}: {passed} of {len(checks)} checks passed", *others])


def write_junit(path, base, checks):
    verdicts = [check.verdict for check in checks]
    counts = {"tests": len(checks), "failures": verdicts.count("failed"), "skipped": verdicts.count("excused")}
    suite = ElementTree.Element("testsuite", {key: str(n) for key, n in counts.items()}, name=f"uhp-conformance.{base}")
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=suite.get("name"), name=f"{check.id} {check.title}")
        if check.verdict != "passed":
            ElementTree.SubElement(case, "failure" if check.verdict == "failed" else "skipped", message=check.reason)
    ElementTree.ElementTree(suite).write(path, encoding="utf-8", xml_declaration=True)


def _judge_one(entry, capabilities):
    name, outcome = _plain(entry["id"]), entry["outcome"]
    title = _plain(entry.get("title", ""))
    gate = GATES.get(name) or GATES.get(name.partition("-")[0])
    if outcome == "pass":
        return Check(name, title, "passed")
    if outcome == "skip" and gate and capabilities.get(gate) is False:
        return Check(name, title, "excused", f"skipped, as the server advertises {gate} as false")
    return Check(name, title, "failed", _plain(f"{outcome}: {entry.get('detail', '')}"))


def _broken_run(reason):
    return Check("suite", "The suite runs and reports", "failed", _plain(reason))


def _plain(text):
    return _CONTROLS.sub(" ", str(text))
