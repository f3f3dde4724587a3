"""Writes the report of `berth run --html`, from the recordings of a job's processes."""

import json
import os
import subprocess
from pathlib import Path

from berth import _native, _traces
from berth._summary import Figures

# A job may have hundreds of workers, and the report shows each one in less detail the more it has.
_MOST_TRACES = 8
# Installing an allocator tries it out with a few bytes, which are not the job's.
_LEAST_PEAK_BYTES = 64


def write(report: Path, pattern: str, summary: Figures) -> list[str]:
    """Returns what there is to say of it. `pattern` is the option `record`, as a whole path."""
    files = _recordings(pattern, summary)
    if not files:
        return [f"nothing was allocated, so there is no report {report}"]
    # In a process of its own, since the script's threads and runtimes may still be at work in this one.
    command = [str(Path(__file__).parent / "bin/berth"), "compare", *files, "--html", str(report), "--json"]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if not result.stdout:
        return [f"there is no report: {result.stderr.strip().removeprefix('berth: ')}"]
    findings = [one for trace in json.loads(result.stdout)["traces"] for one in trace["findings"]]
    leaks = _traces.text_of_findings(one for one in findings if one["kind"] == "leak")
    return [*leaks.splitlines(), f"the report is {report}"]


def _recordings(pattern: str, summary: Figures) -> list[str]:
    """Those with the largest peaks."""
    peaks = {}
    for process in summary["processes"]:
        for allocator in process["allocators"]:
            for name in _names_for(pattern, process["pid"], allocator["backend"].replace(":", "")):
                if allocator["peak_live_bytes"] >= _LEAST_PEAK_BYTES and os.path.isfile(name):
                    peaks[name] = allocator["peak_live_bytes"]
    return sorted(peaks, key=peaks.__getitem__, reverse=True)[:_MOST_TRACES]


def _names_for(pattern: str, process: int, backend: str) -> list[str]:
    """A spawned worker adds its id before a GPU's tag is added, and a forked one afterwards."""
    tags = [] if backend == "host" else [backend]
    orders = [tags] if process == os.getpid() or "%p" in pattern else [["%p", *tags], [*tags, "%p"]]
    names = []
    for order in orders:
        name = pattern
        for tag in order:
            name = _native.with_tag(name, tag)
        names.append("%".join(part.replace("%p", str(process)) for part in name.split("%%")))
    return names
