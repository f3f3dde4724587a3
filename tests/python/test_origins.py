"""From a real script to the line of code, and back by way of the advice."""

import html
import inspect
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import scripts_that_grow
from scripts_that_grow import LEAKS, SOUND

import berth

RUN = ("-m", "berth", "run")
HERE = Path(__file__).parent
STEPS = 30
NAMES = [job.__name__ for job in [*LEAKS, *SOUND]]
LEAKY = """
    import numpy
    kept = []
    for step in range(20):
        kept.append(numpy.ones(1 << 20, "uint8"))
"""


def output_of(*words):
    return subprocess.run(
        [sys.executable, *map(str, words)], capture_output=True, text=True, check=True
    ).stdout


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    told = output_of(*RUN, "--record", folder / "%p.csv", scripts_that_grow.__file__, STEPS, *NAMES)
    return {name: folder / f"{process}.csv" for name, process in map(str.split, told.splitlines())}


@pytest.mark.parametrize("job", LEAKS)
def test_the_first_thing_printed_names_the_line_that_leaks(recordings, job):
    lines, first = inspect.getsourcelines(job)
    (line,) = (first + index for index, text in enumerate(lines) if text.endswith("# leaks\n"))
    path = recordings[job.__name__]
    assert f"scripts_that_grow.py:{line} " in output_of("-m", "berth", "inspect", path).splitlines()[0]
    (leak,) = berth.inspect(path)["leaks"]
    assert leak["steps"] == STEPS
    assert LEAKS[job] is None or leak["bytes_per_step"] == pytest.approx(LEAKS[job], rel=0.05)


@pytest.mark.parametrize("job", SOUND)
def test_no_sound_run_is_accused(recordings, job):
    assert berth.inspect(recordings[job.__name__])["leaks"] == []


def test_steps_come_from_the_leading_optimizer_or_from_the_loop(recordings):
    for name in ("two_optimizers", "keys_and_values", "joined_predictions"):
        assert berth.inspect(recordings[name])["steps"] == STEPS, name


def test_every_script_gets_a_line_that_runs_it_three_times_as_long(recordings):
    names_by_line = {}
    for name, *flags in [*([name] for name in NAMES), ["varying_shapes", "--capacity", "20MiB"]]:
        # In this process, the slow policies that other tests register would be compared too.
        text = output_of("-m", "berth", "compare", recordings[name], "--json", *flags)
        (answer,) = json.loads(text)["traces"]
        names_by_line.setdefault(answer["with_raw_pointers"]["lines"][0], []).append(name)
    for line, names in names_by_line.items():
        _python, *words = shlex.split(line.replace("SCRIPT", shlex.quote(scripts_that_grow.__file__)))
        assert len(output_of(*words, 3 * STEPS, *names).splitlines()) == len(names)


@pytest.mark.parametrize("model", ["gpt2", "convolutions", "frozen_base", "wide_layers"])
def test_categories_agree_with_the_profilers_memory_timeline(tmp_path, model):
    script = HERE / "categories_beside_profiler.py"
    theirs = json.loads(output_of(*RUN, "--record", tmp_path / "run.csv", script, model))
    ours = {
        group["name"]: group["bytes_at_peak"] for group in berth.inspect(tmp_path / "run.csv")["by_category"]
    }
    assert ours.pop("other") == pytest.approx(theirs.pop("other"), abs=0.02 * sum(theirs.values()))
    assert ours == pytest.approx(theirs, rel=0.05)


def test_run_writes_the_report_and_names_the_leak_and_leaves_no_recording(python, tmp_path):
    (tmp_path / "temporary").mkdir()
    result = python(LEAKY, *RUN, "--html", "run.html", "{script}", TMPDIR=str(tmp_path / "temporary"))
    assert "script.py:5 <module>: it keeps 1.00 MiB more at each step" in result.stderr.splitlines()[0]
    assert "script.py:5" in (tmp_path / "run.html").read_text()
    assert list((tmp_path / "temporary").iterdir()) == []
    assert "no report" in python("pass", *RUN, "--html", "none.html", "{script}").stderr


def test_the_readmes_example_prints_what_the_readme_shows(python):
    example, readme = HERE.parents[1] / "examples/leaky_training.py", HERE.parents[1] / "README.md"
    told = python("", *RUN, "--html", "report.html", example).stderr
    assert told.partition(" it keeps")[0] in readme.read_text()


def test_the_report_of_a_run_has_its_workers_too(python, tmp_path):
    code = """
        import multiprocessing, numpy, sys
        def work(): numpy.ones(3 << 20, "uint8")
        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                worker = multiprocessing.get_context(method).Process(target=work)
                worker.start(), worker.join()
    """
    python(code, *RUN, "--record", "100%%.csv.gz", "--html", "run.html", "{script}")
    assert (tmp_path / "run.html").read_text().count('"title":"At the peak 3.00 MiB is live."') == 2


def test_run_overwrites_neither_its_script_nor_one_output_with_another(python):
    for words in (["--record", "{script}"], ["--html", "{script}"], ["--record", "a", "--html", "./a"]):
        assert "another file" in python(LEAKY, *RUN, *words, "{script}", status=2).stderr


def test_diff_gives_what_the_command_does(recordings):
    old, new = recordings["logged_losses"], recordings["kept_outputs"]
    difference = berth.diff(old, new, max_growth="5%")
    assert not difference["passed"]
    assert difference["by_call_site"][0]["name"].endswith("kept_outputs > clone")
    assert berth.diff(old, new) == json.loads(output_of("-m", "berth", "diff", old, new, "--json"))


@pytest.mark.parametrize("runner", [(), RUN, (*RUN, "--record", "whole.csv")])
def test_a_with_block_records_a_part_of_a_program(python, tmp_path, runner):
    code = """
        import berth, numpy, pathlib, sys
        before = berth.current()
        with berth.record("first.csv") as first:
            import torch
            kept = [torch.ones(1 << 18) for _ in range(9)]
        later = torch.ones(8 << 20, dtype=torch.uint8)
        assert berth.current() is before
        del kept, later
        try:
            with berth.record() as second:
                array = numpy.ones(20 << 20, "uint8")
                raise KeyError
        except KeyError:
            print(first, second, berth.inspect(second)["peak_live_bytes"] >> 20, sep="\\n")
        pathlib.Path("shown.html").write_text(first._repr_html_())
        temporary = second.path
        del second
        assert not temporary.exists()
    """
    lines = python(code, *runner, "{script}").stdout.splitlines()
    assert "script.py:6 <module>: it keeps 1.00 MiB more at each step" in lines[0]
    assert lines[-1] == "20"
    assert berth.inspect(tmp_path / "first.csv")["peak_live_bytes"] >> 20 == 9
    assert "<!DOCTYPE html>" in html.unescape((tmp_path / "shown.html").read_text())
    if "--record" not in runner:
        assert "does not show the whole run" in berth.compare(tmp_path / "first.csv")["advice"]


def test_threads_are_recorded_with_stacks_of_their_own(python, tmp_path):
    code = """
        import threading, torch
        kept = []
        def draw():
            for _ in range(2000): torch.randn(64)
            kept.append(torch.randn(1 << 18))
        def seed():
            for number in range(2000): torch.manual_seed(number)
            kept.append(torch.ones(1 << 19))
        threads = [threading.Thread(target=work) for work in (draw, seed)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """
    python(code, *RUN, "--record", "run.csv", "{script}")
    names = [
        site["name"].partition("script.py")[2] for site in berth.inspect(tmp_path / "run.csv")["by_call_site"]
    ]
    assert names[:2] == [":9 seed > ones", ":6 draw > randn"]
