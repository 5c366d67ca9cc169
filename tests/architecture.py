"""python -m tests.architecture

Redraws the diagrams of docs/architecture.md from the state tables, and counts the lines of its security boundary.
"""

import re
from itertools import product
from pathlib import Path

from orchestrator.approvals import life as approval
from orchestrator.pool import states as sandbox
from orchestrator.turns import states as turn

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/architecture.md"
_SIZE = re.compile(r"^(\| (`[^|]+) \|[^|]+\| )([\d,]+)( \|)$", re.M)


def diagram(transitions, entries):
    lines = ["stateDiagram-v2", *(f"  [*] --> {_words(state)}" for state in entries)]
    for state, row in transitions.items():
        for target in dict.fromkeys(row.values()):
            events = ", ".join(event.name.lower().replace("_", " ") for event, to in row.items() if to is target)
            lines.append(f"  {_words(state)} --> {_words(target)}: {events}")
    return "```mermaid\n" + "\n".join(lines) + "\n```"


def turn_entries():
    found = {
        turn.entry(prompted=p, stopped=s, finished=f, pending=w, queued=q)
        for p, s, f, w, q in product((False, True), repeat=5)
    }
    return [state for state in turn.State if state in found]


def with_diagrams(text):
    tables = ((turn, turn_entries()), (approval, [approval.State.PENDING]), (sandbox, [sandbox.State.NEW]))
    drawn = (diagram(table.TRANSITIONS, entries) for table, entries in tables)
    return re.sub(r"```mermaid\n.*?```", lambda _: next(drawn), text, flags=re.S)


def lines_of(cell):
    """Of the files and folders that a table's cell names."""
    places = [ROOT / "orchestrator" / name for name in re.findall(r"`([^`]+)`", cell)]
    places = [place if place.exists() else ROOT / place.relative_to(ROOT / "orchestrator") for place in places]
    files = [file for place in places for file in (sorted(place.glob("*.py")) if place.is_dir() else [place])]
    return sum(len(file.read_text().splitlines()) for file in files)


def sizes(text):
    """What the page says and what is so, by cell."""
    return {found[2]: (int(found[3].replace(",", "")), lines_of(found[2])) for found in _SIZE.finditer(text)}


def _words(state):
    return state.name.capitalize()


if __name__ == "__main__":
    counted = _SIZE.sub(lambda found: f"{found[1]}{lines_of(found[2]):,}{found[4]}", PAGE.read_text())
    PAGE.write_text(with_diagrams(counted))
