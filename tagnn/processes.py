"""Ending in order: a signal unwinds the stack, so that children end and scratch files go."""

import ctypes
import functools
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE_SECONDS = 20
_PR_SET_PDEATHSIG = 1


@contextmanager
def orderly_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into an exit with the shell's usual status."""
    received: list[int] = []

    def leave(number: int, _: object) -> None:
        received.append(number)
        raise SystemExit(128 + number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # Under nohup, SIGHUP stays ignored.
            signal.signal(number, leave)
    try:
        yield
    finally:
        if received:  # A library may have turned the exit into an error of its own.
            raise SystemExit(128 + received[0])


def run_module(module: str, *arguments: str, given: bytes = b"") -> None:
    """Run one of our commands as a child, which ends if this process does. If it fails, it has said why."""
    prctl = getattr(ctypes.CDLL(None), "prctl", lambda *_: 0)  # Linux tells the child even if we are killed.
    tie = functools.partial(prctl, _PR_SET_PDEATHSIG, int(signal.SIGTERM))
    with subprocess.Popen([sys.executable, "-m", module, *arguments], stdin=subprocess.PIPE, preexec_fn=tie) as child:
        try:
            child.communicate(given)
        finally:
            child.terminate()
            try:
                child.wait(_PATIENCE_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()
    if child.returncode:
        raise SystemExit(child.returncode)
