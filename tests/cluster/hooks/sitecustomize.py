"""Python runs this in every process of a test, workers and batch jobs too.

It lets a test meet a run at a known point, however quick or busy the machine is.
"""

import atexit
import os
import re
import signal
import sys
import threading
import time
import traceback
from itertools import count

FIRST_HELD = 50
steps = count()


def hold(event, arguments):
    """The later blocks wait for as long as the file $GATE exists."""
    chunk = event == "open" and re.search(r"flat\.zarr/scores/c/(\d+)/0", str(arguments[0]))
    if chunk and int(chunk[1]) >= FIRST_HELD and is_in_a_block():
        while os.path.exists(os.environ["GATE"]):
            time.sleep(0.02)


def is_in_a_block():
    return any(frame.f_code.co_name == "_write_block" for frame, _ in traceback.walk_stack(None))


def kill(event, arguments):
    """$KILL_AT counts changes to files; its fraction is milliseconds, so as to cut into a write."""
    is_change = event in ("os.rename", "os.remove", "os.rmdir")
    if is_change or (event == "open" and "out.zarr" in str(arguments[0])):
        step, milliseconds = divmod(float(os.environ["KILL_AT"]), 1)
        if next(steps) == step:
            die = (os.getpid(), signal.SIGKILL)
            timer = threading.Timer(milliseconds / 1000, os.kill, die)
            timer.daemon = False
            timer.start()


if "GATE" in os.environ:
    sys.addaudithook(hold)
if "KILL_AT" in os.environ:
    sys.addaudithook(kill)
    atexit.register(lambda: print(next(steps)))
