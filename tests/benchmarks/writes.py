"""What is written for a tool step that changes one file of 20,000.

A step runs from one checkpoint of a turn to the next: a model call, a command, their events and the checkpoint. It
counts every blob that is made, also one that is removed later, and all columns of every row that is inserted or
updated in any table, each time. It leaves out indexes, the database's own pages and log, and the audit chain's head.
"""

from statistics import mean

from tests.benchmarks.timing import PROMPT, delete, timed_task

MANY_FILES = "run for d in $(seq 200); do mkdir -p d$d; (cd d$d; seq 100 | split -l 1 -a 3); done"
STEPS = 20  # More than it takes for the transcript's blobs to be compacted.


def writes(start_server, baseline, base, rounds, add):
    with start_server(pool__size=0) as server:
        client = server.client(timeout=600)
        last = timed_task(client, MANY_FILES, client.ready_made(base))
        last = timed_task(client, PROMPT, after=last.response)
        _count_writes(server)
        for number in range(min(rounds, 3)):
            # The pause lets the checkpoint of the step before end.
            steps = [f"run sleep 2; echo {number} >> d{step + 1}/xaaa" for step in range(STEPS + 2)]
            last = timed_task(client, "\n".join(steps), after=last.response)
            whole = _steps(server)[1 : STEPS + 1]  # The first also holds the turn's start, and the last its end.
            assert len(whole) == STEPS
            add("Written for a step that changes 1 file of 20,000", 20, mean(map(sum, whole)) / 1024, unit="KiB")
            add("Of that, blobs", None, mean(blobs for blobs, _ in whole) / 1024, unit="KiB")
            add("The largest such step", None, max(map(sum, whole)) / 1024, unit="KiB")
        delete(client, last)


def _count_writes(server):
    script = "CREATE TABLE written (place, blob_bytes, row_bytes, is_checkpoint);"
    for (table,) in server.query("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage"):  # Not virtual.
        columns = [row[1] for row in server.query(f"PRAGMA table_info({table})")]
        size = " + ".join(f'ifnull(length(CAST(NEW."{column}" AS BLOB)), 0)' for column in columns)
        for change in ("INSERT", "UPDATE"):
            blob = "NEW.size" if (table, change) == ("blobs", "INSERT") else 0
            mark = "NEW.workspace IS NOT OLD.workspace" if (table, change) == ("sessions", "UPDATE") else 0
            script += (
                f"CREATE TRIGGER written_{table}_{change} AFTER {change} ON {table} "
                f"BEGIN INSERT INTO written VALUES ('{table}', {blob}, {size}, {mark}); END;"
            )
    server.execute(script)


def _steps(server):
    """The bytes of blobs and of rows, from one checkpoint to the next."""
    steps, blobs, rows = [], 0, 0
    for blob_bytes, row_bytes, is_checkpoint in server.query(
        "SELECT blob_bytes, row_bytes, is_checkpoint FROM written ORDER BY rowid"
    ):
        blobs, rows = blobs + blob_bytes, rows + row_bytes
        if is_checkpoint:
            steps.append((blobs, rows))
            blobs = rows = 0
    server.execute("DELETE FROM written")
    return steps
