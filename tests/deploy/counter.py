"""Adds 1 to every row until SIGTERM. Then each must be its ID plus the acknowledged steps."""

import signal
import time

import numpy as np

import embank

stop = []
signal.signal(signal.SIGTERM, lambda *_: stop.append(True))

ids = np.arange(2048)
table = embank.connect(timeout=60).create_table("counts", len(ids), 4, optimizer=embank.SGD(lr=1))
table[:] = np.tile(ids[:, None], 4)
steps = 0
while not stop:
    table.update(ids, -np.ones_like(table[ids]))
    steps += 1
    print("step", steps, flush=True)
    time.sleep(0.02)
np.testing.assert_array_equal(table[:], np.tile(ids[:, None] + steps, 4))
