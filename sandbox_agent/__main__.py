import ctypes
import os
import signal
import sys

from sandbox_agent import layout
from sandbox_agent.agent import Agent

PR_SET_DUMPABLE = 4
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

if os.getpid() != 1:
    # It kills every process that it can signal.
    sys.exit("The sandbox agent runs only as PID 1 of a container.")
# The workload has the same uid, and could otherwise open the link through /proc/1/fd.
(libc := ctypes.CDLL(None)).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
if hasattr(libc, "mallopt"):  # glibc would hand each large buffer back to the kernel, and fault in the next.
    libc.mallopt(M_MMAP_THRESHOLD, 4 << 20)
    libc.mallopt(M_TRIM_THRESHOLD, 4 << 20)
# PID 1 receives only the signals that it handles.
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.chdir(layout.WORKSPACE)
Agent().run()
