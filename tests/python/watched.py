"""A shard with its metrics on."""

from pathlib import Path

import grpc

from polling import http_get


class Watched:
    def __init__(self, shards, *flags, address="127.0.0.1:0", **options):
        self.address = shards.start(address, "--metrics-listen", "127.0.0.1:0", *flags, **options)
        self.process = shards.processes[self.address]
        self.metrics_address = self.process.stdout.readline().decode().split()[-1]

    def get(self, path):
        return http_get(self.metrics_address, path)

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(
            float(line.split()[-1])
            for line in self.get("/metrics")[1].split("\n")
            if line.startswith((f"embank_{name}{{", f"embank_{name} "))
            and all(label in line for label in wanted)
        )

    def channel(self):
        """With a connection of its own."""
        options = {"enable_http_proxy": 0, "use_local_subchannel_pool": 1}
        options["max_receive_message_length"] = 128 << 20
        return grpc.insecure_channel(self.address, [(f"grpc.{k}", v) for k, v in options.items()])

    def peak_bytes(self):
        return memory_of(self.process.pid, "VmHWM")


def memory_of(pid, field):
    """In bytes, from the kernel's status of the process."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024
