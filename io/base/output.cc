#include "io/base/output.h"

#include <fcntl.h>
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <new>
#include <utility>

#include "common/base/status_macros.h"

namespace embank::io {
namespace {

constexpr size_t kGatheredBytes = size_t{256} << 10;

}  // namespace

absl::StatusOr<std::unique_ptr<Output>> Output::Create(const Path& path,
                                                       std::shared_ptr<FileSystem> file_system) {
  std::unique_ptr<Output> output(new Output);
  output->file_system_ = file_system ? std::move(file_system) : LocalFileSystem();
  EMBANK_ASSIGN_OR_RETURN(output->file_, output->file_system_->Replace(path.native()));
  if (path.extension() != ".gz") return output;
  output->stream_.reset(new z_stream{}, [](z_stream* stream) {
    deflateEnd(stream);
    delete stream;
  });
  // Floats hardly compress, so the fastest level loses little.
  if (deflateInit2(output->stream_.get(), Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + 16, 8,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  output->packed_.resize(kGatheredBytes);
  return output;
}

absl::Status Output::Write(Bytes bytes) {
  if (gathered_.size() + bytes.size() > kGatheredBytes) {
    EMBANK_RETURN_IF_ERROR(Send(gathered_));
    gathered_.clear();
  }
  if (bytes.size() > kGatheredBytes) return Send(bytes);
  gathered_.insert(gathered_.end(), bytes.begin(), bytes.end());
  return absl::OkStatus();
}

absl::Status Output::Commit() {
  EMBANK_RETURN_IF_ERROR(stream_ ? Pack(gathered_, Z_FINISH) : Send(gathered_));
  return file_->Close();
}

absl::Status Output::Send(Bytes bytes) {
  if (!stream_) return WriteTo(*file_, bytes);
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), kGatheredBytes);  // zlib counts in 32 bits.
    EMBANK_RETURN_IF_ERROR(Pack(bytes.first(count), Z_NO_FLUSH));
    bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status Output::Pack(Bytes bytes, int flush) {
  z_stream& stream = *stream_;
  // zlib only reads it.
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<std::byte*>(bytes.data()));
  stream.avail_in = static_cast<uInt>(bytes.size());
  for (bool more = true; more;) {
    stream.next_out = reinterpret_cast<Bytef*>(packed_.data());
    stream.avail_out = static_cast<uInt>(packed_.size());
    more = deflate(&stream, flush) != Z_STREAM_END && stream.avail_out == 0;
    EMBANK_RETURN_IF_ERROR(
        WriteTo(*file_, Bytes(packed_).first(packed_.size() - stream.avail_out)));
  }
  return absl::OkStatus();
}

absl::StatusOr<ScratchFile> ScratchFile::Create() {
  const char* const folder = getenv("TMPDIR");
  std::string name = Path(folder != nullptr && *folder != 0 ? folder : "/tmp") / "embank-XXXXXX";
  Descriptor file(mkostemp(name.data(), O_CLOEXEC));
  if (!file) return SystemError("write", name);
  unlink(name.c_str());
  return ScratchFile{std::move(file), name};
}

}  // namespace embank::io
