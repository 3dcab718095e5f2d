"""How many threads a runtime gets by default. Its own count ignores a container's quota and the other processes."""

import os
import sys
from pathlib import Path

from .._native.rpc import usable_cores
from .backend import RuntimeOptions


def threads_for(options: RuntimeOptions, given: int, variable: str) -> int:
    """`given`, unless it is 0. Then this process's share of the cores, or 0 if the runtime's own `variable` is set."""
    if given or os.environ.get(variable):
        return given
    cores = usable_cores()
    return max(1, min(cores, _physical_cores() or cores) // options.processes)


def _physical_cores() -> int | None:
    """Hyper-threads do not count, since they share the units for matrix math."""
    if sys.platform != "linux":
        return None
    files = [Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") for cpu in os.sched_getaffinity(0)]
    try:
        return len({file.read_text() for file in files})
    except OSError:
        return None
