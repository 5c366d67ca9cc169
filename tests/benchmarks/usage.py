"""What a process on this machine uses."""

import re
from pathlib import Path


def resident_mib(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def cpu_seconds(pid):
    """From the scheduler, which counts nanoseconds where /proc/PID/stat counts ticks."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def reset_peak(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
