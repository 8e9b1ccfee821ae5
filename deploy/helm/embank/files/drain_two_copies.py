"""Removes every shard that is not in EMBANK_CLUSTER. Failing stops Helm before it deletes a pod.

The arguments are the address of the first pod beyond those, which may not exist, a timeout, and the
pods that are known to go. One of those that is down is no member, but would rejoin unless removed.
"""

import json
import os
import subprocess
import sys

beyond, timeout, *going = sys.argv[1:]
staying = os.environ["EMBANK_CLUSTER"].split(",")

asked = ",".join([*staying, beyond])
status = ["embank", "status", "--json", "--timeout", "10", "--cluster", asked]
output = subprocess.run(status, stdout=subprocess.PIPE, check=False).stdout
report = json.loads(output) if output else {"shards": [], "problems": []}
shards = report["shards"]
ready = [s["address"] for s in shards if s["state"] == "ready"]
blank = [s["address"] for s in shards if s["state"] == "blank"]
holders = [s["address"] for s in shards if s["partitions"] + s["backups"] > 0]
missing = [s["address"] for s in shards if s["missing"]]

# A shard that has not heard from etcd is blank too.
if not ready and (holders or report["problems"] or not set(staying) <= set(blank)):
    problems = [s["problem"] for s in shards if s["problem"] and s["address"] in staying]
    advice = "if the number of shards does not fall, run Helm with --no-hooks"
    failure = f"cannot tell which shards hold rows; {advice}"
    sys.exit("\n".join([*problems, *report["problems"], failure]))

if ready and (leaving := sorted({*going, *missing, *holders, *ready, *blank} - {*staying})):
    print("draining", *leaving)
    remove = ["embank", "shards", "remove", *leaving, "--timeout", timeout]
    os.execvp("embank", [*remove, "--cluster", ",".join(ready)])
print("no shard has to be drained")
