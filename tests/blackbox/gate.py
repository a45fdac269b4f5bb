"""Work that waits until the test lets it go on, however fast or busy the machine is.

The programs here are the real ones, linked with tests/unit/gate.c.
"""

import os

from harness import BUILD, Daemon, receive, wait_until

GATED_CLI = BUILD / "tests/unit/gated_cli"


class Gate:
    """Holds "batches", "attributions", "files" or cached "copies", or fails to flush "folders".

    Give the program its `env` and `pass_fds`.
    """

    def __init__(self, *kinds):
        self._theirs, ours = os.pipe()
        os.set_blocking(self._theirs, False)
        self._ours = os.fdopen(ours, "wb", buffering=0)
        self.env = {"GATED": " ".join(kinds), "GATE_FD": str(self._theirs)}
        self.pass_fds = [self._theirs]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open()
        os.close(self._theirs)

    def allow(self, count):
        """Lets this many more batches or files through."""
        self._ours.write(bytes(count))

    def open(self):
        """Lets everything through from now on."""
        self._ours.close()


class GatedDaemon(Daemon):
    """A batch runs only when `gate` allows it, or once it is cancelled."""

    def __init__(self, *flags, holds=("batches",), **options):
        self.gate = gate = Gate(*holds)
        options |= {"env": gate.env, "pass_fds": gate.pass_fds}
        super().__init__(*flags, program="tests/unit/gated_daemon", **options)

    def __exit__(self, *details):
        self.gate.__exit__()
        super().__exit__(*details)

    def enqueue(self, programs, **fields):
        """Asks for new vectors. Returns the socket once they are queued and a batch is held."""
        before = self.metric("cache_misses_total")
        client = self.send("/v1/embed", {"programs": programs, **fields})
        wait_until(lambda: self.metric("cache_misses_total") > before)
        wait_until(lambda: self.metric("busy_workers"))
        return client

    def embed_within(self, batches, programs):
        """The reply to a request, which never comes if it needs more than this many batches."""
        client = self.enqueue(programs)
        self.gate.allow(batches)
        return receive(client)
