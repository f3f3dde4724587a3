import json
import subprocess
import sys
from pathlib import Path

import pytest

import berth

MIB = 1 << 20


def command(*words):
    program = Path(sys.executable).with_name("berth")
    program = [program] if program.exists() else [sys.executable, "-m", "berth"]
    return json.loads(subprocess.run([*program, *words, "--json"], capture_output=True, check=True).stdout)


def untimed(result):
    return {key: value for key, value in result.items() if key != "ns_per_event"}


def test_results_are_those_of_the_command(trace):
    assert berth.inspect(trace) == command("inspect", trace)
    assert berth.fit(trace, "paged") == command("fit", trace, "--policy", "paged")
    assert untimed(berth.replay(trace, "arena")) == untimed(command("replay", trace, "--policy", "arena"))
    theirs = command("compare", trace)["traces"][0]
    ours = berth.compare(trace, [policy["policy"] for policy in theirs["policies"]])
    assert [untimed(policy) for policy in ours["policies"]] == [
        untimed(policy) for policy in theirs["policies"]
    ]
    assert ours["advice"] == theirs["advice"]


def test_a_replay_counts_remaps_and_failures(trace):
    result = berth.replay(trace, "paged", backend="host", capacity="12MiB", raw=True, verify=True)
    assert (result["remapped_bytes"], result["verified_bytes"]) == (4 * MIB, 20 * MIB)
    assert berth.replay(trace, "arena", capacity=11 * MIB)["failed_allocations"] == 2


def test_inspect_explains_a_failure_in_a_capacity(tmp_path):
    rows = [f"alloc,{block},{2 * MIB},0" for block in range(6)]
    rows += ["free,0,0,0", "free,3,0,0", f"alloc,6,{4 * MIB},0"]
    trace = tmp_path / "holes.csv"
    trace.write_text("\n".join(["op,id,bytes,stream", *rows, ""]))
    (failure,) = berth.inspect(trace, capacity="12MiB", policy="arena")["out_of_memory"]
    assert failure["cause"] == "split"
    assert "paged" in failure["gets_through"]


def test_a_plan_from_a_trace_serves_it_at_its_peak(trace, tmp_path):
    plan = berth.plan(trace, output=tmp_path / "plan.csv")
    assert plan["capacity_bytes"] == command("plan", trace)["capacity_bytes"]
    result = berth.replay(trace, f"planned:plan={tmp_path / 'plan.csv'}", raw=True)
    assert (result["peak_reserved_bytes"], result["unplanned_allocations"]) == (plan["capacity_bytes"], 0)


def test_a_plan_for_buffers_gives_offsets_or_says_that_none_fit():
    buffers = [(0, 2, 10), (1, 3, 4, 8)]
    assert berth.plan(buffers)["offsets"] == [4, 0]
    assert berth.plan(buffers, capacity=14, alignment=8)["outcome"] == "cannot_fit"
    with pytest.raises(berth.Error, match="reversed"):
        berth.plan([(2, 1, 8)])
    with pytest.raises(ValueError, match="lower, upper, size"):
        berth.plan([(0, 1, -8)])
    with pytest.raises(ValueError, match="alignment is -4"):
        berth.plan(buffers, alignment=-4)
    with pytest.raises(ValueError, match="-1 is not a size"):
        berth.plan(buffers, capacity=-1)
    with pytest.raises(berth.Error, match="time limit is not a number"):
        berth.plan(buffers, time_limit=float("nan"))


def test_a_bad_file_is_named(tmp_path):
    with pytest.raises(berth.TraceError, match=r"missing\.csv"):
        berth.inspect(tmp_path / "missing.csv")


def test_compare_takes_the_commands_flags_as_keywords(trace, tmp_path):
    result = berth.compare(trace, policy="paged", html=tmp_path / "report.html")
    assert [policy["policy"] for policy in result["policies"]] == ["paged"]
    assert "trace.csv" in (tmp_path / "report.html").read_text()
    with pytest.raises(ValueError, match="another file"):
        berth.compare(trace, html=trace)
