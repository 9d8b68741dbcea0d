"""Wrappers and child processes with awkward habits."""

import ctypes
import os
import subprocess
import sys


def serve(pipe):
    while (message := pipe.recv()) != "die":
        if message == "terminate a program":
            program = subprocess.Popen(["sleep", "5"])
            program.terminate()
            pipe.send((None, program.wait()))
        elif message == "has torch":
            pipe.send((None, "torch" in sys.modules))
        else:
            pipe.send(("failed as asked", None))
    os._exit(3)


def noisy(env):
    print("from Python")
    ctypes.CDLL(None).printf(b"from C")
    subprocess.run(["echo", "from a subprocess"], check=True)
    return env
