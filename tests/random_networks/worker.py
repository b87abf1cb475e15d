"""A process that makes calls for this one, and that may crash or hang without harm."""

import faulthandler
import multiprocessing
import os
import signal
import traceback
import warnings

import torch

from trtdsl import TrtDslWarning

_CALLS_IN_A_LIFE = 100
"""TensorRT-RTX leaks host memory."""

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.random_networks.shrinking"])


class Lost(Exception):
    """The call gave no result."""


class Worker:
    def __init__(self, seconds):
        self.seconds, self._process = seconds, None
        self.warnings = []
        """trtdsl's, from the last call."""

    def call(self, function, *arguments):
        self.warnings = []
        if self._process is None:
            self._pipe, theirs = _context.Pipe()
            self._process = _context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
            self._calls = 0
        try:
            self._pipe.send((function, arguments))
            if not self._pipe.poll(self.seconds):
                os.kill(self._process.pid, signal.SIGUSR1)
                self._process.join(1)
                self.stop()
                raise Lost(f"The process hung: for over {self.seconds} s")
            error, result, self.warnings = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(5)
            code = self._process.exitcode
            self.stop()
            raise Lost(f"The process crashed: with the exit code {code}") from None
        self._calls += 1
        if error or self._calls == _CALLS_IN_A_LIFE:
            self.stop()
        if error:
            raise Lost(error)
        return result

    def stop(self):
        """The next call starts a new process."""
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None


def _serve(pipe):
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, chain=True)  # shows where it hangs, and ends it
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        try:
            with warnings.catch_warnings(record=True) as caught:
                result = function(*arguments)
            said = [str(each.message) for each in caught if each.category is TrtDslWarning]
            pipe.send((None, result, said))
        except Exception:
            pipe.send((traceback.format_exc(), None, []))
