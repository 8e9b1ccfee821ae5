// Protobuf messages whose arrays bypass protobuf: they are written straight into shared memory or
// the buffers that gRPC sends, and read where they arrive.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

#include "common/base/buffer.h"
#include "common/wire/arena.h"

namespace google::protobuf {
class MessageLite;
}

namespace embank::wire {

using Bytes = std::span<const std::byte>;

// A serialized message, in fragments. Copies share the bytes.
struct Message {
  std::vector<Bytes> fragments;
  std::shared_ptr<const void> owner;  // Keeps the fragments alive.

  size_t size() const;
};

// The arrays, by their field numbers.
enum class Field { kIds = 12, kOffsets = 13, kWeights = 14, kValues = 15, kPlaces = 15 };

// In a list of places: this row goes into the reply.
inline constexpr uint32_t kNoPlace = 0xffffffff;

// Fills an array from front to back.
class ArrayWriter {
 public:
  explicit ArrayWriter(std::byte* start) : next_(start) {}

  // The next `bytes`, for the caller to fill.
  std::byte* Reserve(size_t bytes) {
    next_ += bytes;
    return next_ - bytes;
  }

  template <typename T>
  void Append(const std::vector<T>& items) {
    const size_t bytes = items.size() * sizeof(T);
    if (bytes > 0) memcpy(Reserve(bytes), items.data(), bytes);
  }

 private:
  std::byte* next_;
};

class MessageWriter {
 public:
  MessageWriter() = default;
  // Writes into `arena`, unless that is null, for as long as it has room.
  explicit MessageWriter(std::shared_ptr<Arena> arena) : arena_(std::move(arena)) {}
  // The array must be filled before the message is sent.
  ArrayWriter AddArray(Field field, size_t bytes);

  // Keeps only the first `bytes` of the array that was added last, which was not empty.
  void ShortenLastArray(Field field, size_t bytes);

  // `header` has the message's other fields.
  Message Finish(const google::protobuf::MessageLite& header) &&;

 private:
  std::byte* AddFragment(size_t bytes);

  std::shared_ptr<Arena> arena_;
  std::vector<Bytes> fragments_;
  std::vector<Buffer> buffers_;
};

// A message that has no arrays.
inline Message Encode(const google::protobuf::MessageLite& message) {
  return MessageWriter().Finish(message);
}

// Reads fragmented bytes from front to back. No call may ask for more than remaining().
class ArrayReader {
 public:
  ArrayReader() = default;
  explicit ArrayReader(std::vector<Bytes> fragments);

  size_t remaining() const { return remaining_; }

  void CopyTo(void* out, size_t bytes);

  template <typename T>
  std::vector<T> Read(size_t count) {
    std::vector<T> items(count);
    CopyTo(items.data(), count * sizeof(T));
    return items;
  }

  // The addresses of the next `count` rows. Only a row that spans two fragments is copied. They are
  // valid while this reader and the message live.
  std::vector<const std::byte*> Rows(size_t count, size_t row_bytes);

  // The next `bytes`, as a reader of their own.
  ArrayReader Split(size_t bytes);

 private:
  // The next bytes that are contiguous: at least one and at most `limit`.
  Bytes Next(size_t limit);

  std::vector<Bytes> fragments_;  // Those before `current_` are used up.
  size_t current_ = 0;
  size_t remaining_ = 0;
  std::vector<Buffer> joined_rows_;
};

struct Arrays {
  ArrayReader ids;
  ArrayReader offsets;
  ArrayReader weights;
  ArrayReader values;  // Or places.
};

// Parses all but the arrays into `header`. The result points into `message`.
absl::StatusOr<Arrays> Decode(const Message& message, google::protobuf::MessageLite& header);

}  // namespace embank::wire
