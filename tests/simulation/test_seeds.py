"""The invariants hold on every seed, and a seed replays exactly."""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from tests.simulation import transitions
from tests.simulation.world import simulate

QUICK_SEEDS, ALL_SEEDS = 200, 10_000
REPLAYED = range(8)
# Only recovery discards a sandbox without using it first, and a fault seldom leaves one unsaved in the middle of that.
# Only a write finds out that a lease is lost, and judging makes none.
NOT_TAKEN = {"sandbox: UNSAVED on DISCARD", "turn: JUDGING on FENCED"}


def assert_all_hold(outcomes):
    failed = [str(outcome) for outcome in outcomes if outcome.broken]
    assert not failed, "\n".join([*failed[:20], "To see one: python -m tests.simulation SEED"])


def simulate_all(count):
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as processes:
        outcomes = list(processes.map(simulate, range(count), chunksize=10))
    assert_all_hold(outcomes)
    return outcomes


@pytest.mark.timeout(900)
def test_the_invariants_hold():
    outcomes = simulate_all(QUICK_SEEDS)
    assert sum(bool(outcome.faults) and "completed" in outcome.statuses for outcome in outcomes) > QUICK_SEEDS / 4


@pytest.mark.slow
@pytest.mark.timeout(3 * 3600)
def test_the_invariants_hold_on_ten_thousand_seeds_that_take_every_transition():
    outcomes = simulate_all(ALL_SEEDS)
    assert transitions.every() - NOT_TAKEN <= set().union(*(outcome.transitions for outcome in outcomes))


@pytest.mark.slow
def test_a_seed_replays_exactly_in_any_process_and_after_any_other_seed():
    code = f"from {simulate.__module__} import simulate; print(*(simulate(seed).trace for seed in {REPLAYED}))"
    other_hashes = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    environment = {"PYTHONHASHSEED": other_hashes, "PYTHONPATH": os.pathsep.join(sys.path)}
    there = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    here = [simulate(seed).trace for seed in reversed(REPLAYED)]
    assert there.stdout.split() == here[::-1]
    assert len(set(here)) == len(REPLAYED)
