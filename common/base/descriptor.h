#pragma once

#include <unistd.h>

#include <utility>

namespace embank {

// Owns a file descriptor, or none if it is given the -1 of a failed call.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }

  explicit operator bool() const { return fd_ >= 0; }
  int get() const { return fd_; }
  void Release() { fd_ = -1; }  // Something else has taken it over.

 private:
  int fd_;
};

}  // namespace embank
