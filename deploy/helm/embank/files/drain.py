"""Removes every member that is not in EMBANK_CLUSTER. Failing stops Helm before it deletes a pod.

The arguments are the address of the first pod beyond those, which may not exist, and a timeout.
"""

import json
import os
import subprocess
import sys

beyond, timeout = sys.argv[1:]
staying = os.environ["EMBANK_CLUSTER"].split(",")

asked = ",".join([*staying, beyond])
status = ["embank", "status", "--json", "--timeout", "10", "--cluster", asked]
report = subprocess.run(status, stdout=subprocess.PIPE, check=False).stdout
shards = json.loads(report)["shards"] if report else []
members = [s["address"] for s in shards if s["partitions"] > 0 or s["state"] == "ready"]
blank = [s["address"] for s in shards if s["state"] == "blank"]

if not members and not set(staying) <= set(blank):
    problems = [s["problem"] for s in shards if s["problem"] and s["address"] in staying]
    advice = "if the number of shards does not fall, run Helm with --no-hooks"
    sys.exit("\n".join([*problems, f"cannot tell which shards hold rows; {advice}"]))

if leaving := [address for address in members if address not in staying]:
    print("draining", *leaving)
    remove = ["embank", "shards", "remove", *leaving, "--timeout", timeout]
    os.execvp("embank", [*remove, "--cluster", ",".join(members)])
print("no shard has to be drained")
