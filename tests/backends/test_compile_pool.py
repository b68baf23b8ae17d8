"""The processes that help to compile."""

import sys

import pytest
from support import python

SCRIPT = """
import multiprocessing, os, pathlib, signal, sys, threading, time
from functools import partial
from cellc.backends.cache import compile_pool
from cellc.backends.cache.disk import CompileJob

print("once")  # there is no main guard
os.setsid()
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=threading.Event().wait, daemon=True).start()
compile_pool.thread_count = lambda: 2
folder = pathlib.Path(sys.argv[1])
jobs = [CompileJob("", (folder / "first").touch)]
jobs += [CompileJob("", partial(time.sleep, 0.05))] * 600 + [CompileJob("", (folder / "last").touch)]

def in_a_child():
    with compile_pool.helping_with(jobs[1:-1]):
        print(len(multiprocessing.active_children()), flush=True)

for daemon in (True, False):
    (child := multiprocessing.get_context("fork").Process(target=in_a_child, daemon=daemon)).start()
    child.join()
try:
    with compile_pool.helping_with(jobs):
        (helper,) = multiprocessing.active_children()
        while not (folder / "last").exists() and helper.is_alive():
            time.sleep(0.01)
        os.killpg(0, signal.SIGINT)  # as a terminal does
        time.sleep(60)
except KeyboardInterrupt:
    print((folder / "last").exists(), helper.exitcode, child.exitcode)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
def test_a_helper_starts_at_the_far_end_runs_no_script_and_ends_quietly_on_ctrl_c(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    result = python("-u", "-W", "ignore::DeprecationWarning", script, tmp_path)
    assert (result.stdout, result.stderr) == ("once\n0\n1\nTrue 0 0\n", "")
    assert not (tmp_path / "first").exists()
