// Takes the place of this folder in a build without CUDA.
#include "server/kernels/device.h"

namespace embank {

OpenedGpu OpenGpu(int /*index*/) {
  return {nullptr, "this embank was built without CUDA; build it where nvcc is on the PATH"};
}

}  // namespace embank
