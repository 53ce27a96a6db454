import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.process_cpu_count() < 2, reason="needs Linux and two cores"
)

# A new interpreter, because the test process has threads.
PROGRAM = """
import json, os, signal, threading, time
from bundler.host.forking import map_in_parallel, precompute_in_child

parent = os.getpid()

def get_process(item):
    if os.getpid() != parent:
        if item == "error":
            raise ValueError
        if item == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if item == "signal":
            os.kill(os.getpid(), signal.SIGINT)
        if item == "hang":
            time.sleep(3600)
    return "parent" if os.getpid() == parent else "child"

def print_processes(*items):
    with precompute_in_child(get_process, items) as get_result:
        print(json.dumps(list(map(get_result, items))))
"""


def run_program(statements):
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM + statements], capture_output=True, check=True, timeout=60
    )
    assert not result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("print_processes('a', 'b')", ["child", "child"]),
        ("print_processes('a', 'error', 'b')", ["child", "parent", "child"]),
        ("print_processes('a', 'crash')", ["parent", "parent"]),
        ("print_processes('signal')", ["child"]),
        ("signal.signal(signal.SIGCHLD, signal.SIG_IGN); print_processes('a')", ["child"]),
        (
            "threading.Thread(target=time.sleep, args=[60], daemon=True).start()\n"
            "print_processes('a')",
            ["parent"],
        ),
    ],
)
def test_parent_computes_what_child_does_not(statements, expected):
    assert run_program(statements) == expected


def test_child_is_killed_on_exit():
    statements = """
import psutil
with precompute_in_child(get_process, ["hang"]):
    counts = [len(psutil.Process().children())]
print([*counts, len(psutil.Process().children())])
"""
    assert run_program(statements) == [1, 0]


def test_parallel_map_keeps_order():
    statements = "print(json.dumps(map_in_parallel(lambda x: x + get_process(x), 'abc', 2)))"
    assert run_program(statements) == ["aparent", "bparent", "cchild"]
