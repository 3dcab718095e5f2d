"""Runs a snippet in a process that may take only a little more memory than it has."""

import subprocess
import sys

_SCRIPT = """
import resource
import numpy as np
import tensorwire as tw
from pathlib import Path
from tensorwire import coreml, kserve, mmdeploy, onnx, tfserving

data = Path({path!r}).read_bytes() if {path!r} else None
used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + {megabytes} * 2**20, -1))
resource.setrlimit(resource.RLIMIT_CPU, (60, -1))
try:
    print({expression})
except (ValueError, MemoryError) as error:
    print(f"{{type(error).__name__}}: {{error}}")
"""


def run_capped(expression, *, megabytes=32, path=""):
    """Return what `expression` gives or raises. `data` holds the bytes of `path`."""
    script = _SCRIPT.format(expression=expression, megabytes=megabytes, path=str(path))
    return subprocess.check_output([sys.executable, "-c", script], text=True).strip()
