"""A shard's process, from any build of the command."""

import subprocess


class Shard:
    """Runs `embank serve` on a free loopback port. A `with` block kills it."""

    def __init__(self, binary, *flags):
        self.address = "127.0.0.1:0"
        self._flags = flags
        self.start(binary)

    def start(self, binary):
        """After `stop`, it comes back at the same address and with the same flags."""
        command = [binary, "serve", "--quiet", "--listen", self.address, *self._flags]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        announcement = self._process.stdout.readline()
        assert announcement, f"{binary} did not start"
        self.address = announcement.split()[-1]

    def stop(self):
        """Makes a planned stop, in which a shard with a data directory saves its rows."""
        self._process.terminate()
        self._process.communicate()
        assert self._process.returncode == 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self._process:
            self._process.kill()
