"""What an unchanged program's process looks like with Berth in it."""

import textwrap

import pytest

PRELUDE = """
import os, resource, time, berth, numpy
MIB = 1 << 20
def status(key):
    return int(open("/proc/self/status").read().split(key + ":")[1].split()[0]) >> 10
def comes_true(holds):
    end = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < end
        time.sleep(0.01)
"""


@pytest.fixture
def guest(python):
    def run(code, *arguments, **environment):
        return python(PRELUDE + textwrap.dedent(code), *arguments, OPENBLAS_NUM_THREADS="1", **environment)

    return run


def test_a_burst_goes_back_by_default_unless_the_user_has_said_never(guest):
    guest("""
        before = status("VmRSS")
        kept = berth.make_allocator("host:idle_ms=never", "paged")
        berth.numpy.install(kept)
        numpy.ones(64 * MIB, "uint8")
        assert len(os.listdir("/proc/self/task")) == 1
        berth.numpy.install()
        numpy.ones(64 * MIB, "uint8")
        assert status("VmRSS") > before + 60
        comes_true(lambda: status("VmRSS") < before + 8)
    """)


def test_the_timer_does_not_make_python_warn_of_a_fork_and_goes_on_in_both_processes(guest):
    code = """
        def burst_goes_back(then=lambda: None):
            before = status("VmRSS")
            numpy.ones(64 * MIB, "uint8")
            then()
            comes_true(lambda: status("VmRSS") < before + 8)
        def fork():
            assert len(os.listdir("/proc/self/task")) == 2
            if os.fork() == 0:
                burst_goes_back()
                os._exit(0)
        burst_goes_back(fork)
        assert os.wait()[1] == 0
    """
    result = guest(code, "-W", "always", "-m", "berth", "run", "--backend", "host:idle_ms=300", "{script}")
    assert "multi-threaded" not in result.stderr


def test_a_replaced_allocator_keeps_only_what_is_live(guest):
    guest("""
        before, results = status("VmRSS"), []
        for _ in range(3):
            berth.numpy.install()
            weights = numpy.ones(32 * MIB, "uint8")
            results.append(numpy.ones(64 * MIB, "uint8")[:3].copy())
        berth.numpy.uninstall()
        del weights
        assert status("VmRSS") < before + 8
    """)


def test_huge_pages_follow_numpys_switch(guest):
    code = """
        import sys
        berth.numpy.install()
        if sys.argv[1] == "later":
            numpy._core.multiarray._set_madvise_hugepage(False)
        before = status("VmRSS")
        rows = [numpy.zeros(int(sys.argv[2]) * MIB, "uint8") for _ in range(40)]
        for row in rows:
            row[len(row) // 2] = 1
        assert status("VmRSS") < before + 8
    """
    guest(code, "{script}", "default", 1)
    guest(code, "{script}", "at once", 8, NUMPY_MADVISE_HUGEPAGE="0")
    guest(code, "{script}", "later", 8)


@pytest.mark.parametrize("kind", ["AS", "DATA"])
def test_under_a_limit_that_the_program_sets_it_can_have_what_berth_has_freed(guest, kind):
    guest(f"""
        most = (status("{"VmSize" if kind == "AS" else "VmData"}") + 1024) * MIB
        berth.numpy.install()
        kept = numpy.ones(MIB)
        numpy.empty(900 * MIB, "uint8")
        resource.setrlimit(resource.RLIMIT_{kind}, (most, most))
        bytes(900 * MIB)
        numpy.empty(900 * MIB, "uint8")
        bytes(900 * MIB)
        shrunk = numpy.empty(900 * MIB, "uint8")
        shrunk.resize(MIB, refcheck=False)
        bytes(900 * MIB)
        assert kept.sum() == MIB
    """)


def test_more_than_the_machine_has_is_refused_or_granted_as_without_berth(guest):
    guest("""
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
        def is_granted():
            try:
                return numpy.empty(4 * memory, "uint8").size > 0
            except MemoryError:
                return False
        expected = is_granted()
        berth.numpy.install()
        assert is_granted() == expected
    """)


def test_current_finds_the_allocator_that_was_installed_last(guest):
    guest("""
        assert berth.current() is None and berth.current("cuda:1") is None
        first = berth.numpy.install()
        assert berth.current() is first
        second = berth.numpy.install("caching")
        assert berth.current(device="cpu") is second
        berth.numpy.uninstall()
        assert berth.current() is None
        try:
            berth.current("gpu")
        except berth.Error as error:
            assert "'gpu'" in str(error)
        else:
            assert False
    """)
