"""`berth run`: an unchanged script, with Berth under the runtimes that it imports."""

import argparse
import atexit
import contextlib
import itertools
import json
import os
import re
import sys
from pathlib import Path

from berth import _job_report, _native, _scratch, _serving, _summary
from berth._errors import Error, OutOfMemory
from berth._script import run_as_main
from berth._serving import Settings, stop


def main(words: list[str]) -> None:
    arguments = _parse(words)
    from_variable = os.environ.get("BERTH_POLICY", "") if arguments.policy is None else ""
    policy, record = _take_record(arguments.policy or from_variable or "paged")
    record = _recording(arguments.record, record)
    json_file, html_file = _output_file(arguments.json), _output_file(arguments.html)
    outputs = {"--record": record and record.replace("%%", "%"), "--json": json_file, "--html": html_file}
    _require_apart({"the script": None if arguments.module else arguments.script, **outputs})
    settings = Settings(policy, record, arguments.backend, arguments.device, _native.make_job_table())
    shown_policy = settings.spec()
    if html_file is not None and record is None:
        settings = settings._replace(record=_temporary_recording(arguments.script))
    try:
        _serving.start(settings)
    except (Error, OutOfMemory) as error:
        stop(f"{error} (BERTH_POLICY is {from_variable!r})" if from_variable else str(error))
    os.environ.pop(_serving.VARIABLE, None)  # This may be a part of another run.
    if not arguments.no_children:
        _serving.offer_to_children(settings)
        if sys.flags.ignore_environment:
            print("berth: with -E or -I, spawned workers run without Berth", file=sys.stderr)
    whole_pattern = os.path.join(os.getcwd().replace("%", "%%"), settings.record or "")
    # First in, so that it runs after the script's own threads and exit handlers.
    atexit.register(_sum_up, os.getpid(), shown_policy, json_file, html_file, whole_pattern)
    run_as_main(arguments.script, arguments.arguments, is_module=arguments.module)


def _sum_up(process: int, policy: str, json_file: Path | None, html_file: Path | None, record: str) -> None:
    if os.getpid() != process:
        _native.write_job_row()
        return
    summary = _summary.gather(policy)
    lines = _summary.as_lines(summary)
    # The script may have closed or dropped it.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    try:
        if json_file is not None:
            json_file.write_text(json.dumps(summary, indent=2) + "\n")
    except OSError as error:
        lines.append(f"cannot write {json_file}: {error.strerror}")
    if html_file is not None:
        *findings, outcome = _job_report.write(html_file, record, summary)
        lines = [*findings, *lines, outcome]
    rank = f" (rank {_rank()})" if _rank() else ""
    if sys.stderr is not None and not getattr(sys.stderr, "closed", False):
        sys.stderr.write("".join(f"berth{rank}: {line}\n" for line in lines))


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="berth run",
        allow_abbrev=False,
        description="Runs a Python script with Berth under NumPy, PyTorch and CuPy, and sums its memory up.",
    )
    parser.add_argument("--policy", metavar="SPEC", help="default: BERTH_POLICY, or else paged")
    parser.add_argument(
        "--backend", metavar="SPEC", default="host", help="the host's memory, such as host:idle_ms=60000"
    )
    parser.add_argument(
        "--record", metavar="FILE", help="write a trace with stacks; each process and each GPU gets its own"
    )
    parser.add_argument("--html", metavar="FILE", help="record the run, and write its report there")
    parser.add_argument("--json", metavar="FILE", help="also write the summary there")
    parser.add_argument(
        "--device", choices=["all", "cpu", "cuda"], default="all", help="which memory to serve"
    )
    parser.add_argument(
        "--no-children", action="store_true", help="leave out the Pythons that the script starts"
    )
    parser.add_argument("-m", dest="module", action="store_true", help="the script is a module's name")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script").required = False
    arguments = parser.parse_args(words)
    # argparse drops a `--` that is the script's own.
    if words[-len(arguments.arguments) - 2 :][:2] == [arguments.script, "--"]:
        arguments.arguments.insert(0, "--")
    if not arguments.module and not os.path.exists(arguments.script):
        parser.error(f"there is no script {arguments.script!r}")
    if arguments.backend.partition(":")[0].strip() != "host":
        parser.error(f"--backend takes 'host' with its options, not {arguments.backend!r}")
    return arguments


def _rank() -> str | None:
    """This process's number among several that a launcher such as torchrun has started."""
    rank = os.environ.get("RANK", "")
    return rank if rank.isdigit() and os.environ.get("WORLD_SIZE", "1") != "1" else None


def _for_this_rank(path: str) -> str:
    return _native.with_tag(path, f"rank{_rank()}") if _rank() else path


def _take_record(spec: str) -> tuple[str, str | None]:
    """The spec without its option `record`, which each process must name apart, and that option."""
    found = re.search(r"(?<=[:,])\s*record\s*=([^,]+),?", spec)
    return (spec, None) if found is None else (spec.replace(found[0], "", 1).rstrip(":,"), found[1].strip())


def _recording(flag: str | None, option: str | None) -> str | None:
    if flag is None:
        return option
    if "," in flag:
        stop(f"the name of a recording cannot have a comma: {flag!r}")
    return flag if "%p" in flag else _for_this_rank(flag)


def _temporary_recording(script: str) -> str:
    folder, remove = _scratch.make_folder()
    atexit.register(remove)
    name = re.sub(r"[^\w-]", "_", Path(script).stem)
    return os.path.join(folder.replace("%", "%%"), f"{name}.csv")


def _output_file(name: str | None) -> Path | None:
    """It is checked now, so that a long job does not end by losing it."""
    if name is None:
        return None
    path = Path(_for_this_rank(name)).absolute()
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        stop(f"cannot write {path}: it is a folder, or its folder is missing or closed to you")
    return path


def _require_apart(files: dict[str, str | Path | None]) -> None:
    named = [(role, path) for role, path in files.items() if path is not None]
    for (first, one), (second, other) in itertools.combinations(named, 2):
        if os.path.exists(one) and os.path.exists(other):
            is_same = os.path.isfile(one) and os.path.samefile(one, other)
        else:
            is_same = os.path.realpath(one) == os.path.realpath(other)
        if is_same:
            stop(f"{second} names the same file as {first}, {other}; write to another file")
