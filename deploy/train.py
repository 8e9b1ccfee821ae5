"""A trainer for trying a deployment out: it fits a table's rows to a function of their IDs.

It finds the shards and its credentials in EMBANK_CLUSTER, EMBANK_TLS_CA and EMBANK_TOKEN_FILE.
Any number of copies can run at once.
"""

import numpy as np

import embank

ROWS, DIM = 20_000, 16
STEPS, BATCH = 200, 1024


def main() -> None:
    # The timeout covers a shard's restart, so that one only delays a step.
    with embank.connect(timeout=600) as client:
        table = client.create_table(
            "example", ROWS, DIM, optimizer=embank.SGD(lr=0.3), exist_ok=True
        )
        random = np.random.default_rng()
        for step in range(1, STEPS + 1):
            ids = random.choice(ROWS, BATCH, replace=False)
            errors = table[ids] - np.sin(np.outer(ids, np.arange(1, DIM + 1)))
            table.update(ids, errors)
            if step == 1 or step % 50 == 0:
                print(f"step {step}: loss {np.mean(errors**2):.4f}", flush=True)


if __name__ == "__main__":
    main()
