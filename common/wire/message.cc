#include "common/wire/message.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/limits.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/message_lite.h>

namespace embank::wire {
namespace {

using google::protobuf::io::CodedOutputStream;

enum WireType : uint64_t { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };

// Reads a varint, and appends its bytes to `copy`.
std::optional<uint64_t> ReadVarint(ArrayReader& in, std::string& copy) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && in.remaining() > 0; shift += 7) {
    uint8_t byte = 0;
    in.CopyTo(&byte, 1);
    copy.push_back(static_cast<char>(byte));
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

// Reads what comes between a field's tag and its body, and returns the size of the body.
std::optional<uint64_t> ReadBodySize(uint64_t tag, ArrayReader& in, std::string& copy) {
  switch (tag & 7) {
    case kVarint:
      return ReadVarint(in, copy) ? std::optional<uint64_t>(0) : std::nullopt;
    case kFixed64:
      return 8;
    case kFixed32:
      return 4;
    case kLengthDelimited:
      return ReadVarint(in, copy);
    default:
      return std::nullopt;
  }
}

uint32_t TagOf(Field field) { return static_cast<uint32_t>(field) << 3 | kLengthDelimited; }

size_t PrefixBytes(size_t array_bytes) { return 1 + CodedOutputStream::VarintSize64(array_bytes); }

void WritePrefix(Field field, size_t array_bytes, std::byte* out) {
  std::ignore = CodedOutputStream::WriteVarint64ToArray(
      array_bytes,
      CodedOutputStream::WriteTagToArray(TagOf(field), reinterpret_cast<uint8_t*>(out)));
}

ArrayReader* ArrayFor(uint64_t tag, Arrays& arrays) {
  if (tag == TagOf(Field::kIds)) return &arrays.ids;
  if (tag == TagOf(Field::kOffsets)) return &arrays.offsets;
  if (tag == TagOf(Field::kWeights)) return &arrays.weights;
  if (tag == TagOf(Field::kValues)) return &arrays.values;
  return nullptr;
}

size_t TotalSize(const std::vector<Bytes>& fragments) {
  size_t total = 0;
  for (Bytes fragment : fragments) total += fragment.size();
  return total;
}

}  // namespace

size_t Message::size() const { return TotalSize(fragments); }

std::byte* MessageWriter::AddFragment(size_t bytes) {
  std::byte* start = arena_ ? arena_->Take(bytes) : nullptr;
  if (start == nullptr) start = buffers_.emplace_back(AllocateBuffer(bytes)).get();
  fragments_.emplace_back(start, bytes);
  return start;
}

ArrayWriter MessageWriter::AddArray(Field field, size_t bytes) {
  if (bytes == 0) return ArrayWriter(nullptr);
  WritePrefix(field, bytes, AddFragment(PrefixBytes(bytes)));
  return ArrayWriter(AddFragment(bytes));
}

void MessageWriter::ShortenLastArray(Field field, size_t bytes) {
  Bytes& prefix = fragments_[fragments_.size() - 2];
  WritePrefix(field, bytes, const_cast<std::byte*>(prefix.data()));
  prefix = prefix.first(PrefixBytes(bytes));
  fragments_.back() = fragments_.back().first(bytes);
}

Message MessageWriter::Finish(const google::protobuf::MessageLite& header) && {
  std::ignore = header.SerializeWithCachedSizesToArray(
      reinterpret_cast<uint8_t*>(AddFragment(header.ByteSizeLong())));
  if (buffers_.empty()) return {std::move(fragments_), std::move(arena_)};
  buffers_.emplace_back(arena_, nullptr);
  return {std::move(fragments_), std::make_shared<std::vector<Buffer>>(std::move(buffers_))};
}

ArrayReader::ArrayReader(std::vector<Bytes> fragments)
    : fragments_(std::move(fragments)), remaining_(TotalSize(fragments_)) {}

Bytes ArrayReader::Next(size_t limit) {
  while (fragments_[current_].empty()) ++current_;
  Bytes& fragment = fragments_[current_];
  const Bytes next = fragment.first(std::min(limit, fragment.size()));
  fragment = fragment.subspan(next.size());
  remaining_ -= next.size();
  return next;
}

void ArrayReader::CopyTo(void* out, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const Bytes next = Next(bytes - done);
    memcpy(static_cast<std::byte*>(out) + done, next.data(), next.size());
    done += next.size();
  }
}

std::vector<const std::byte*> ArrayReader::Rows(size_t count, size_t row_bytes) {
  std::vector<const std::byte*> rows(count);
  for (size_t done = 0; done < count;) {
    Bytes run = Next((count - done) * row_bytes);
    for (; run.size() >= row_bytes; run = run.subspan(row_bytes)) rows[done++] = run.data();
    if (run.empty()) continue;
    std::byte* const joined = joined_rows_.emplace_back(AllocateBuffer(row_bytes)).get();
    memcpy(joined, run.data(), run.size());
    CopyTo(joined + run.size(), row_bytes - run.size());
    rows[done++] = joined;
  }
  return rows;
}

ArrayReader ArrayReader::Split(size_t bytes) {
  std::vector<Bytes> fragments;
  for (; bytes > 0; bytes -= fragments.back().size()) fragments.push_back(Next(bytes));
  return ArrayReader(std::move(fragments));
}

absl::StatusOr<Arrays> Decode(const Message& message, google::protobuf::MessageLite& header) {
  const auto malformed = [&](const char* problem) {
    return absl::InvalidArgumentError(
        absl::StrCat("malformed ", header.GetTypeName(), ": ", problem));
  };
  ArrayReader in(message.fragments);
  Arrays arrays;
  std::string rest;
  while (in.remaining() > 0) {
    const size_t field_start = rest.size();
    const std::optional<uint64_t> tag = ReadVarint(in, rest);
    const std::optional<uint64_t> size = tag ? ReadBodySize(*tag, in, rest) : std::nullopt;
    if (!size || *size > in.remaining()) return malformed("a field is cut short or invalid");
    if (ArrayReader* array = ArrayFor(*tag, arrays)) {
      *array = in.Split(*size);
      rest.resize(field_start);
      continue;
    }
    // Parsing can take 50 times a header's size in memory.
    if (rest.size() + *size > kMaxRequestHeaderBytes)
      return malformed("over 2 MiB besides its arrays");
    rest.resize(rest.size() + *size);
    in.CopyTo(rest.data() + rest.size() - *size, *size);
  }
  if (!header.ParseFromString(rest)) return malformed("protobuf cannot parse it");
  return arrays;
}

}  // namespace embank::wire
