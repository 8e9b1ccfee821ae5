#include "python/native/callbacks.h"

#include <utility>
#include <vector>

#include <absl/strings/cord.h>
#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "python/native/waiting.h"

namespace embank::python {
namespace {

// Runs `work` with the GIL. `call` keeps an exception for the caller, and describes it.
absl::Status CallBack(nb::handle call, absl::FunctionRef<void()> work) {
  return WithGil([&] {
    try {
      work();
      return absl::OkStatus();
    } catch (const nb::python_error& error) {
      const nb::object failure = call.attr("failed")(error.value());
      const absl::Status status(static_cast<absl::StatusCode>(nb::cast<int>(failure[0])),
                                FromBytes(nb::cast<nb::bytes>(failure[2])));
      return WithFileErrorNumber(status, nb::cast<int>(failure[1]));
    }
  });
}

// Lets Python see the client's memory while it lives, and no longer.
class LentMemory {
 public:
  LentMemory(const std::byte* data, size_t size, int access)
      : view_(nb::steal(
            PyMemoryView_FromMemory(const_cast<char*>(reinterpret_cast<const char*>(data)),
                                    static_cast<Py_ssize_t>(size), access))) {
    if (!view_.is_valid()) throw nb::python_error();
  }
  LentMemory(const LentMemory&) = delete;
  LentMemory& operator=(const LentMemory&) = delete;

  ~LentMemory() {
    const nb::object released = nb::steal(PyObject_CallMethod(view_.ptr(), "release", nullptr));
    if (!released.is_valid()) PyErr_Clear();
  }

  nb::handle view() const { return view_; }

 private:
  nb::object view_;
};

class PythonReader final : public FileReader {
 public:
  PythonReader(nb::handle call, nb::object file)
      : call_(call), file_(std::move(file)), size_(nb::cast<int64_t>(file_.attr("size"))) {}

  ~PythonReader() override {
    CallBack(call_, [&] { file_.reset(); }).IgnoreError();
  }

  int64_t size() const override { return size_; }

  absl::Status ReadAt(int64_t offset, absl::Span<std::byte> out) override {
    if (out.empty()) return absl::OkStatus();
    return CallBack(call_, [&] {
      const LentMemory memory(out.data(), out.size(), PyBUF_WRITE);
      file_.attr("read_at")(offset, memory.view());
    });
  }

 private:
  const nb::handle call_;
  nb::object file_;
  const int64_t size_;
};

class PythonWriter final : public FileWriter {
 public:
  PythonWriter(nb::handle call, nb::object file) : call_(call), file_(std::move(file)) {}

  ~PythonWriter() override {
    CallBack(call_, [&] {
      const nb::object file = std::move(file_);
      if (!closed_) file.attr("discard")();
    }).IgnoreError();
  }

  absl::Status Write(absl::Span<const std::byte> bytes) override {
    if (bytes.empty()) return absl::OkStatus();
    return CallBack(call_, [&] {
      const LentMemory memory(bytes.data(), bytes.size(), PyBUF_READ);
      file_.attr("write")(memory.view());
    });
  }

  absl::Status Close() override {
    absl::Status status = CallBack(call_, [&] { file_.attr("close")(); });
    closed_ = status.ok();
    return status;
  }

 private:
  const nb::handle call_;
  nb::object file_;
  bool closed_ = false;
};

class PythonFileSystem final : public FileSystem {
 public:
  explicit PythonFileSystem(nb::handle call) : call_(call) {}

  absl::StatusOr<std::unique_ptr<FileReader>> Open(const std::string& path) override {
    std::unique_ptr<FileReader> reader;
    EMBANK_RETURN_IF_ERROR(CallBack(
        call_, [&] { reader = std::make_unique<PythonReader>(call_, Invoke("open", path)); }));
    return reader;
  }

  absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& path) override {
    return OpenWriter("create", path);
  }

  absl::StatusOr<std::unique_ptr<FileWriter>> Replace(const std::string& path) override {
    return OpenWriter("replace", path);
  }

  absl::StatusOr<std::vector<FileEntry>> List(const std::string& folder) override {
    std::vector<FileEntry> entries;
    EMBANK_RETURN_IF_ERROR(CallBack(call_, [&] {
      const nb::object listed = Invoke("entries", folder);
      for (const nb::handle entry : listed) {
        entries.push_back({FromBytes(nb::cast<nb::bytes>(entry[0])), nb::cast<bool>(entry[1]),
                           nb::cast<int64_t>(entry[2])});
      }
    }));
    return entries;
  }

  absl::Status Remove(const std::string& path) override {
    return CallBack(call_, [&] { Invoke("remove", path); });
  }

 private:
  nb::object Invoke(const char* method, const std::string& path) const {
    const nb::object files = call_.attr("files");
    return files.attr(method)(ToBytes(path));
  }

  absl::StatusOr<std::unique_ptr<FileWriter>> OpenWriter(const char* method,
                                                         const std::string& path) const {
    std::unique_ptr<FileWriter> writer;
    EMBANK_RETURN_IF_ERROR(CallBack(
        call_, [&] { writer = std::make_unique<PythonWriter>(call_, Invoke(method, path)); }));
    return writer;
  }

  const nb::handle call_;
};

absl::StatusOr<std::vector<std::string>> AllGather(nb::handle call, const std::string& message) {
  std::vector<std::string> messages;
  EMBANK_RETURN_IF_ERROR(CallBack(call, [&] {
    const nb::object gathered = call.attr("all_gather")(ToBytes(message));
    for (const nb::handle one : gathered) messages.push_back(FromBytes(nb::cast<nb::bytes>(one)));
  }));
  return messages;
}

}  // namespace

FileCall::FileCall(nb::handle call) : path(FromBytes(nb::cast<nb::bytes>(call.attr("path")))) {
  const nb::object files = call.attr("files");
  if (!files.is_none()) file_system = std::make_shared<PythonFileSystem>(call);
  const nb::object ranks = call.attr("parallel");
  if (ranks.is_none()) return;
  parallel =
      Parallel{nb::cast<int64_t>(ranks.attr("rank")), nb::cast<int64_t>(ranks.attr("world_size")),
               [call](const std::string& message) { return AllGather(call, message); }};
}

}  // namespace embank::python
