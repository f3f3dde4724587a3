"""What recording with stacks costs, beside memray.

Each contender has a process of its own. They take the same step in turn, so that all meet the same machine.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from paired import WARM_STEPS, Contender, quartiles_of_ratio, take_turns
from workloads import FOR_RECORDING

import berth

# Each process is idle while the others take their steps.
BERTH = ["-m", "berth", "run", "--backend", "host:idle_ms=never"]


def measure(workload: str, steps: int, folder: Path) -> None:
    ours, theirs = folder / "run.csv", folder / "memray.bin"
    everyone = alone, served, recorded, under_memray = [
        Contender([workload]),
        Contender([workload], BERTH),
        Contender([workload], [*BERTH, "--record", str(ours)]),
        Contender([workload], ["-m", "memray", "run", "--quiet", "--force", "--output", str(theirs)]),
    ]
    take_turns(everyone, steps)
    for contender in everyone:
        contender.process.communicate()
    found = berth.inspect(ours)
    if found["steps"] != WARM_STEPS + steps or "workloads.py" not in found["by_call_site"][0]["name"]:
        raise SystemExit("the recording lacks its steps or its stacks")

    print(f"{workload}: a step takes {statistics.mean(alone.seconds[WARM_STEPS:]):.3f} s with no tool")
    for name, one, other, file in [
        ("recorded, over berth run", recorded, served, ours),
        ("recorded, over no tool", recorded, alone, ours),
        ("memray, over no tool", under_memray, alone, theirs),
    ]:
        size = berth.format_size(file.stat().st_size)
        print(f"  {name:25} time {quartiles_of_ratio(one, other)}, file {size}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(FOR_RECORDING))
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    for workload in arguments.workloads or FOR_RECORDING:
        with tempfile.TemporaryDirectory() as folder:
            measure(workload, arguments.steps, Path(folder))


if __name__ == "__main__":
    main()
