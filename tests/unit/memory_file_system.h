// Files in memory, for tests of what happens between any two operations on them.
#pragma once

#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <embank/file_system.h>

#include "common/base/status_macros.h"

namespace embank::test {

enum class StoreKind {
  kRenames,  // Like NFS: a new file shows at once, and there are no locks.
  kObjects,  // Like S3: a file shows when it is closed, and removing none succeeds.
};

// What several hosts share.
struct MemoryStore {
  explicit MemoryStore(StoreKind store_kind) : kind(store_kind) {}

  std::set<std::string> Paths() const {
    std::set<std::string> paths;
    for (const auto& [path, bytes] : files) paths.insert(path);
    return paths;
  }

  const StoreKind kind;
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<std::string>> files;
};

// One host's view of a store.
class MemoryFileSystem final : public FileSystem {
 public:
  using Hook = std::function<absl::Status(const std::string& operation, const std::string& path)>;

  // An error of `before` stops an operation. One of `after` is reported though it has happened.
  explicit MemoryFileSystem(MemoryStore& store, Hook before = {}, Hook after = {})
      : store_(store), before_(std::move(before)), after_(std::move(after)) {}

  absl::StatusOr<std::unique_ptr<FileReader>> Open(const std::string& path) override {
    std::unique_ptr<FileReader> reader;
    EMBANK_RETURN_IF_ERROR(Do("open", path, [&] {
      if (!store_.files.contains(path)) return absl::NotFoundError(path);
      reader = std::make_unique<Reader>(*store_.files[path]);
      return absl::OkStatus();
    }));
    return reader;
  }

  absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& path) override {
    if (!CanRename()) return Replace(path);
    const auto bytes = std::make_shared<std::string>();
    EMBANK_RETURN_IF_ERROR(Do("create", path, [&] {
      return store_.files.emplace(path, bytes).second ? absl::OkStatus()
                                                      : absl::AlreadyExistsError(path);
    }));
    return std::unique_ptr<FileWriter>(std::make_unique<Writer>(*this, path, bytes));
  }

  absl::StatusOr<std::unique_ptr<FileWriter>> Replace(const std::string& path) override {
    return std::unique_ptr<FileWriter>(std::make_unique<Writer>(*this, path, nullptr));
  }

  absl::StatusOr<std::vector<FileEntry>> List(const std::string& folder) override {
    const std::string prefix = folder.ends_with('/') ? folder : folder + "/";
    std::vector<FileEntry> entries;
    EMBANK_RETURN_IF_ERROR(Do("list", folder, [&] {
      for (const auto& [path, bytes] : store_.files) {
        if (!path.starts_with(prefix)) continue;
        const size_t slash = path.find('/', prefix.size());
        const std::string name = path.substr(0, slash).substr(prefix.size());
        if (entries.empty() || entries.back().name != name)
          entries.push_back({name, slash != std::string::npos, std::ssize(*bytes)});
      }
      return entries.empty() ? absl::NotFoundError(folder) : absl::OkStatus();
    }));
    return entries;
  }

  absl::Status Remove(const std::string& path) override {
    return Do("remove", path, [&] {
      return store_.files.erase(path) == 0 && CanRename() ? absl::NotFoundError(path)
                                                          : absl::OkStatus();
    });
  }

  bool CanRename() const override { return store_.kind == StoreKind::kRenames; }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    return Do("rename", to, [&] {
      auto moved = store_.files.extract(from);
      if (moved.empty()) return absl::NotFoundError(from);
      store_.files[to] = moved.mapped();
      return absl::OkStatus();
    });
  }

 private:
  class Reader final : public FileReader {
   public:
    explicit Reader(std::string bytes) : bytes_(std::move(bytes)) {}

    int64_t size() const override { return std::ssize(bytes_); }

    absl::Status ReadAt(int64_t offset, absl::Span<std::byte> out) override {
      if (offset + static_cast<int64_t>(out.size()) > size())
        return absl::OutOfRangeError("the file ends too soon");
      memcpy(out.data(), bytes_.data() + offset, out.size());
      return absl::OkStatus();
    }

   private:
    const std::string bytes_;
  };

  class Writer final : public FileWriter {
   public:
    // `listed` is the file, if it has its name already.
    Writer(MemoryFileSystem& host, std::string path, std::shared_ptr<std::string> listed)
        : host_(host), path_(std::move(path)), listed_(std::move(listed)) {}

    absl::Status Write(absl::Span<const std::byte> bytes) override {
      bytes_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      return absl::OkStatus();
    }

    absl::Status Close() override {
      return host_.Do("close", path_, [&] {
        if (listed_) {
          *listed_ = bytes_;
        } else {
          host_.store_.files[path_] = std::make_shared<std::string>(bytes_);
        }
        return absl::OkStatus();
      });
    }

   private:
    MemoryFileSystem& host_;
    const std::string path_;
    const std::shared_ptr<std::string> listed_;
    std::string bytes_;
  };

  absl::Status Do(const std::string& operation, const std::string& path,
                  const std::function<absl::Status()>& work) {
    if (before_) EMBANK_RETURN_IF_ERROR(before_(operation, path));
    std::unique_lock lock(store_.mutex);
    absl::Status status = work();
    lock.unlock();
    if (after_) EMBANK_RETURN_IF_ERROR(after_(operation, path));
    return status;
  }

  MemoryStore& store_;
  const Hook before_;
  const Hook after_;
};

inline std::shared_ptr<FileSystem> HostOf(MemoryStore& store, MemoryFileSystem::Hook before = {},
                                          MemoryFileSystem::Hook after = {}) {
  return std::make_shared<MemoryFileSystem>(store, std::move(before), std::move(after));
}

}  // namespace embank::test
