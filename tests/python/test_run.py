import gzip
import json
import textwrap

import pytest

import berth

RUN = ("-m", "berth", "run")


def test_a_script_runs_as_it_would_alone(python, tmp_path):
    (tmp_path / "neighbour.py").write_text("value = 5")
    code = """
        import importlib.util, sys, neighbour
        assert importlib.util.find_spec("numpy") and "numpy" not in sys.modules
        import numpy
        kept = numpy.ones(3 << 20, "uint8")
        print(__name__, neighbour.value, sys.argv[1:])
        sys.exit(3)
    """
    result = python(code, *RUN, "--record", "out.csv", "{script}", "--", "--policy", "x", status=3)
    assert result.stdout == "__main__ 5 ['--', '--policy', 'x']\n"
    assert "under NumPy: peak live 3.00 MiB" in result.stderr
    assert berth.inspect(tmp_path / "out.csv")["peak_live_bytes"] >> 20 == 3


def test_a_module_runs_and_may_spawn_workers(python):
    code = """
        import multiprocessing, numpy
        def total(size): return int(numpy.ones(size).sum())
        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(total, [1000]))
    """
    for words in (["{script}"], ["-m", "script"]):
        result = python(code, *RUN, *words)
        assert (result.stdout, result.stderr.count("peak live")) == ("[1000]\n" * 2, 1)


def test_an_exception_shows_the_scripts_frames_alone(python):
    result = python("raise KeyError(1)", *RUN, "{script}", status=1)
    assert result.stderr.count("File ") == 1
    assert "the script used no NumPy" in result.stderr


def test_bad_usage_exits_with_two_before_the_script_runs(python):
    for words, cause in [
        (["--policy", "pagde", "{script}"], "'paged'"),
        (["--device", "cuda", "--policy", "pagde", "{script}"], "'paged'"),
        (["missing.py"], "no script"),
        (["--record", "/no/folder.csv", "{script}"], "cannot write"),
        (["--json", "/no/folder.json", "{script}"], "cannot write"),
        (["--json", "{script}", "{script}"], "another file"),
        (["--backend", "host:idle_ms=soon", "{script}"], "'idle_ms'"),
        (["--backend", "sim", "{script}"], "'host'"),
    ]:
        result = python("print(1)", *RUN, *words, status=2)
        assert (result.stdout, cause in result.stderr) == ("", True)


def test_the_script_is_main_to_the_end_and_set_up_as_by_python(python, tmp_path):
    code = """
        import atexit, pickle, sys
        class State: pass
        atexit.register(lambda: print(type(pickle.loads(pickle.dumps(State())))))
        print(__file__, __builtins__, type(__loader__), sys.argv, sys.path)
    """
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "__main__.py").write_text(textwrap.dedent(code))
    for words in (["script.py"], ["-m", "script"], ["folder"]):
        for safe in ("", "1")[: 1 + (words[0] != "-m")]:
            expected = python(code, *words, PYTHONSAFEPATH=safe).stdout
            assert "__main__.State" in expected
            assert python(code, *RUN, *words, PYTHONSAFEPATH=safe).stdout == expected


WORKERS = """
    import multiprocessing, numpy, sys
    def work(together):
        block = numpy.ones(8 << 20, "uint8")
        together.wait()
        together.wait()
    if __name__ == "__main__":
        inherited = numpy.ones(4 << 20, "uint8")
        context = multiprocessing.get_context(sys.argv[1])
        for _ in range(2):
            together = context.Barrier(3)
            workers = [context.Process(target=work, args=(together,)) for _ in range(2)]
            for worker in workers: worker.start()
            together.wait()
            for worker in workers: worker.kill(), worker.join()
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_are_served_recorded_and_counted_even_if_they_are_killed(python, tmp_path, method):
    result = python(WORKERS, *RUN, "--json", "job.json", "--record", "run.csv.gz", "{script}", method)
    summary = json.loads((tmp_path / "job.json").read_text())
    (host,) = summary["allocators"]
    # Two workers at a time, and their parent's block once.
    assert (host["peak_live_bytes"] >> 20, host["runtimes"]) == (20, ["NumPy"])
    assert result.stderr.count("peak live") == 1
    assert f"of the {len(summary['processes'])} processes" in result.stderr
    peaks = sorted(berth.inspect(path)["peak_live_bytes"] >> 20 for path in tmp_path.glob("run.*.csv.gz"))
    assert peaks[-4:] == [12 if method == "fork" else 8] * 4
    assert gzip.decompress((tmp_path / "run.csv.gz").read_bytes()).startswith(b"# berth-recording 1")


def test_a_python_that_the_script_starts_is_served_unless_a_flag_says_not_to(python, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("mark = 5")
    code = """
        import subprocess, sys
        child = "import sys; print('berth' in sys.modules, sys.modules['sitecustomize'].mark, sys.path)"
        child += "; import numpy, berth; print(berth.current() and berth.current().policy)"
        subprocess.run([sys.executable, "-c", child], check=True)
    """
    site = {"PYTHONPATH": str(tmp_path / "site")}
    alone = python(code, **site).stdout
    assert alone.startswith("False 5 ")
    assert python(code, *RUN, "--no-children", "{script}", **site).stdout == alone
    assert python(code, *RUN, "--policy", "caching", "{script}", **site).stdout == alone.replace(
        "None", "caching"
    )


def test_a_spawned_worker_may_limit_its_own_addresses(python):
    code = """
        from resource import RLIMIT_AS, setrlimit
        import multiprocessing, numpy, pickle, sys
        class Worker:
            limit = pickle.loads(pickle.dumps(setrlimit))
            def __call__(self):
                kept = numpy.ones(8 << 20, "uint8")
                self.limit(RLIMIT_AS, (2 << 30, 2 << 30))
                bytearray(50 << 20)
        if __name__ == "__main__":
            worker = multiprocessing.get_context("spawn").Process(target=Worker())
            worker.start()
            worker.join()
            sys.stdout = None
            sys.exit(worker.exitcode)
    """
    assert "peak live 8.0" in python(code, *RUN, "{script}", OPENBLAS_NUM_THREADS="1").stderr


def test_a_python_that_lacks_berth_says_so_and_goes_on(python, tmp_path):
    (tmp_path / "other" / "berth").mkdir(parents=True)
    (tmp_path / "other" / "berth" / "__init__.py").write_text("raise ImportError")
    code = """
        import subprocess, sys
        subprocess.run([sys.executable, "-c", "import numpy"], cwd="other", check=True)
    """
    assert "runs without Berth" in python(code, *RUN, "{script}").stderr


def test_the_summary_says_how_much_memory_was_not_served(python, tmp_path):
    (tmp_path / "weights").write_bytes(bytes(96 << 20))
    code = """
        import numpy, sys
        served = numpy.ones(200 << 20, "uint8")
        if sys.argv[1:]:
            numpy.memmap("weights", "uint8", "r").max()
    """
    unserved = []
    for words in ([], ["mapped"]):
        assert "Berth did not serve" in python(code, *RUN, "--json", "job.json", "{script}", *words).stderr
        unserved.append(json.loads((tmp_path / "job.json").read_text())["unserved_resident_bytes"] >> 20)
    assert unserved[0] < 100
    assert 88 <= unserved[1] - unserved[0] <= 100


def test_the_policy_is_the_flags_or_else_the_variables(python):
    code = "import berth; print(berth.current().policy)"
    assert python(code, *RUN, "{script}", BERTH_POLICY="caching").stdout == "caching\n"
    assert python(code, *RUN, "--policy", "direct", "{script}", BERTH_POLICY="caching").stdout == "direct\n"
    assert "BERTH_POLICY" in python(code, *RUN, "{script}", status=2, BERTH_POLICY="pagde").stderr
