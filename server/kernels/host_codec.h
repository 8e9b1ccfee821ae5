#pragma once

#include <memory>

#include "server/kernels/device.h"

namespace embank {

// The same GPU, which now also takes the types that only frozen tables have.
//
// It holds their records, and the host encodes, decodes and pools them. So they cross the bus in
// their stored form, as they do the network, and have the host's bits.
std::unique_ptr<Device> WithHostCodec(std::unique_ptr<Device> gpu);

}  // namespace embank
