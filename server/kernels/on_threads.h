#pragma once

#include <memory>

#include "server/kernels/device.h"

namespace embank {

// The same device, with each large call cut into parts that run on several threads.
//
// A GPU waits for the host to pack and unpack its rows, and one core cannot keep up with it. The
// parts share no record and no bag, so the results do not depend on the cut.
std::unique_ptr<Device> OnThreads(std::unique_ptr<Device> device);

}  // namespace embank
