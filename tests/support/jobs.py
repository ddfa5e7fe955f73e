"""For the tests of long runs: jobs in processes of their own, and their servers."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile

from graphfeed import GraphFeedError
from graphfeed_common import ring_client
from graphfeed_common.address import Address

from .servers import wait_until
from .sidecar import is_gone

# It needs no torch, and so starts quickly. It ends when its input does.
WAITER = 'echo "at $GRAPHFEED_ADDRESS"; cat'


def ready_pid(address, but=None):
    """Waits for a server there."""

    def pid():
        with contextlib.suppress(GraphFeedError):
            status = ring_client.status(Address(str(address)), 30)
            return status.state == "ready" and status.pid != but and status.pid

    return wait_until(pid, 180)


def kill_server(address, number=signal.SIGKILL):
    os.kill(pid := ready_pid(address), number)
    wait_until(lambda: is_gone(pid))
    return pid


class Job:
    """A command that prints `at ADDRESS`, and then runs until its input is closed."""

    def __init__(self, *words, cwd=None, **variables):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        streams = {"stdin": subprocess.PIPE, "stdout": self._log, "stderr": self._log}
        self.process = subprocess.Popen(list(map(str, words)), env=os.environ | variables, cwd=cwd, **streams)

    @classmethod
    def under_run(cls, *arguments, **options):
        return cls("data-server", "run", *arguments, "--", "sh", "-c", WAITER, **options)

    @classmethod
    def with_lease(cls, source, **options):
        """As `launch` does, without the seconds that torch takes to import."""
        code = """
import sys
from graphfeed_common.lease import Lease, LoadRequest
from graphfeed_common.load_request import Source
lease = Lease(LoadRequest((Source.of(sys.argv[1]),)), 180)
print("at", lease.address, flush=True)
sys.stdin.read()
lease.close()
"""
        return cls(sys.executable, "-c", code, source, **options)

    @property
    def output(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode()

    def wait_for(self, pattern):
        def found():
            has_ended, match = self.process.poll() is not None, re.search(pattern, self.output, re.MULTILINE)
            assert match or not has_ended, self.output
            return match

        return wait_until(found, 180)

    @property
    def address(self):
        return self.wait_for(r"^at (.+)\n")[1]

    def finish(self):
        self.process.stdin.close()
        return self.process.wait(120)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.finish()
        finally:
            self.process.kill()
            self._log.close()
