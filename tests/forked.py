"""Run a module as `python -m` would, in a process that `conftest.launch` has forked with the libraries loaded."""

import atexit
import os
import runpy
import signal
import sys

job = globals()["job"]
os.setsid()
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell ignores it.
if job["cores"]:
    os.sched_setaffinity(0, job["cores"])  # So that processes really run at once.
os.environ.clear()
os.environ.update(job["environment"])
log = os.open(job["log"], os.O_WRONLY)
for stream in (sys.stdout, sys.stderr):
    os.dup2(log, stream.fileno())
sys.path.insert(0, os.getcwd())
sys.argv = job["arguments"]
try:
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
finally:
    atexit._run_exitfuncs()
