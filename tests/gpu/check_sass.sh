#!/usr/bin/env bash
# Checks the machine code of the kernels in OBJECT...: it is there for each architecture, the wide
# kernels move 128 bits at a time, and none spills. cuobjdump and nvdisasm must be on the PATH.
set -euo pipefail

for object in "$@"; do
  for architecture in sm_75 sm_80 sm_90; do
    cuobjdump --dump-sass --gpu-architecture "$architecture" "$object" | c++filt | awk -v where="$object $architecture" '
      function finish() {
        if (name == "") return
        ++kernels
        if (spills) { print where ": uses local memory: " name; ++faults }
        if (name !~ /Weights, [48]ul>|Kernel<4ul>|unsigned int, 4ul/) return
        ++wide
        if (!stores || (!loads && name !~ /InitializeKernel/)) { print where ": no 128-bit access: " name; ++faults }
      }
      /Function :/ { finish(); name = $0; spills = loads = stores = 0 }
      /[ \t](LDL|STL)[. ]/ { spills = 1 }
      /LDG\.E[.A-Z]*\.128/ { loads = 1 }
      /STG\.E[.A-Z]*\.128/ { stores = 1 }
      END {
        finish()
        print where ": " kernels + 0 " kernels, " wide + 0 " of them wide, " faults + 0 " faults"
        exit !(wide > 0 && faults == 0)
      }'
  done
done
