#include "common/transport/shared_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <utility>

namespace embank::wire::shm {

Descriptor CreateFile(size_t bytes) {
  // Growing a file past this limit raises a signal that ends the process.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < bytes)
    return Descriptor();
  Descriptor file(memfd_create("embank", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const bool made = file && ftruncate(file.get(), static_cast<off_t>(bytes)) == 0 &&
                    fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
  return made ? std::move(file) : Descriptor();
}

Pages MapFile(const Descriptor& file, size_t bytes) {
  // Touching a page beyond a file's end raises SIGBUS, and so can one of hugetlbfs.
  const int seals = fcntl(file.get(), F_GET_SEALS);
  struct stat status {};
  struct statfs system {};
  const bool sound = seals >= 0 && (seals & F_SEAL_SHRINK) != 0 &&
                     fstat(file.get(), &status) == 0 && std::cmp_equal(status.st_size, bytes) &&
                     fstatfs(file.get(), &system) == 0 && system.f_type == TMPFS_MAGIC;
  void* start =
      sound ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0) : MAP_FAILED;
  return start == MAP_FAILED ? Pages() : Pages(static_cast<std::byte*>(start), Unmap{bytes});
}

Pages MapOutputFile(const Descriptor& file) {
  struct stat status {};
  const bool fits =
      fstat(file.get(), &status) == 0 && std::cmp_less_equal(status.st_size, kOutputBytes);
  return fits ? MapFile(file, status.st_size) : Pages();
}

}  // namespace embank::wire::shm
