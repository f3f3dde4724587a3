import gc
import os
import sys
import threading
from typing import ClassVar

import pytest
from python_policy import FirstFit

import berth

MIB = 1 << 20


class Faulty(FirstFit):
    def __init__(self, source, fault="none"):
        super().__init__(source)
        self.fault = fault
        Faulty.kept_source = source

    def place(self, request):
        if request.size != 128:
            return super().place(request)
        return {"overlaps": berth.Placement(self.segment.id, 0, 128), "lies": 5}[self.fault]


class Counted(FirstFit):
    threads: ClassVar = set()

    def place(self, request):
        self.threads.add(threading.get_ident())
        return super().place(request)


berth.register_policy("counted", Counted, needs_capacity=True)
berth.register_policy("first-fit", FirstFit, needs_capacity=True)
berth.register_policy("faulty", Faulty, needs_capacity=True)


def test_a_policy_takes_options_and_is_compared(trace):
    result = berth.compare(trace, ["first-fit", "first-fit:step=3MiB", "paged"])
    fits = [policy["least_capacity_bytes"] // MIB for policy in result["policies"]]
    assert fits == [16, 21, 12]


def test_a_search_calls_a_policy_from_the_callers_thread_alone(trace):
    berth.fit(trace, policy="counted")
    assert Counted.threads == {threading.get_ident()}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("overlaps", "overlaps the live block"),
        ("lies", "returned 5, not a Placement"),
        ("other", r"KeyError.* at line \d+"),
    ],
)
def test_a_wrong_policy_harms_no_block(fault, message):
    memory = berth.make_allocator("host", f"faulty:capacity=1MiB,fault={fault}")
    kept = memory.make_handle(4)
    kept.write(b"kept")
    with pytest.raises(berth.Error, match=message) as failure:
        memory.make_handle(128, zeroed=True)
    assert (failure.value.code, kept.read()) == ("policy_failure", b"kept")
    with pytest.raises(berth.Error, match="only within its own methods"):
        Faulty.kept_source.acquire(64)


def test_threads_share_a_policy_that_needs_the_gil():
    memory = berth.make_allocator("host", "first-fit:capacity=1MiB")

    def work():
        for _ in range(3000):
            cycle = [memory.make_handle(64)]
            cycle.append(cycle)
            memory.make_handle(64).pin()
            cycle.pop(0)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert memory.stats().live_blocks == 0


def test_an_option_needs_a_default():
    with pytest.raises(TypeError, match="'step'"):
        berth.register_policy("other", lambda source, step: FirstFit(source, step))


def test_a_runtime_refuses_it():
    with pytest.raises(berth.Error, match="record a trace"):
        berth.numpy.install("first-fit:capacity=1MiB")


def test_a_handle_may_last_until_exit(python, pytestconfig):
    code = """
        import berth, python_policy
        berth.register_policy("mine", python_policy.FirstFit)
        kept = berth.make_allocator("host", "mine:capacity=1MiB").make_handle(8).pin()
    """
    examples = pytestconfig.rootpath / "examples"
    assert python(code, PYTHONPATH=os.pathsep.join([str(examples), *sys.path])).stderr == ""


@pytest.mark.parametrize("policy", ["paged", "mine:capacity=4MiB"])
def test_a_daemon_thread_may_be_inside_at_exit(python, pytestconfig, policy):
    code = f"""
        import threading, time, berth, python_policy
        berth.register_policy("mine", python_policy.FirstFit)
        memory = berth.make_allocator("host", "{policy}")
        kept = memory.make_handle(8)
        def work():
            while True:
                memory.make_handle(1 << 20).read()
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
    """
    examples = pytestconfig.rootpath / "examples"
    assert python(code, PYTHONPATH=os.pathsep.join([str(examples), *sys.path])).stderr == ""


def test_the_collector_stays_off_until_the_last_thread_leaves_a_policy():
    entered, left, seen = threading.Event(), threading.Event(), []

    class Waiting(FirstFit):
        def place(self, request):
            if request.size == 64:
                second.start()
                entered.wait()
            else:
                entered.set()
                left.wait()
                seen.append(gc.isenabled())
            return super().place(request)

    berth.register_policy("waiting", Waiting, needs_capacity=True)
    one, other = (berth.make_allocator("host", "waiting:capacity=1MiB") for _ in range(2))
    second = threading.Thread(target=other.make_handle, args=(128,))
    one.make_handle(64)
    left.set()
    second.join()
    assert (seen, gc.isenabled()) == ([False], True)
