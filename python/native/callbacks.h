// How the client calls back into Python, on any thread, during a call that reads or writes files.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <embank/files.h>

#include "python/native/bindings.h"

namespace embank::python {

inline std::string FromBytes(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

inline nb::bytes ToBytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

inline nb::list ToList(const std::vector<std::string>& notes) {
  nb::list list;
  for (const std::string& note : notes) list.append(ToBytes(note));
  return list;
}

// What a FileCall of the Python package holds, as the client takes it.
struct FileCall {
  // The fields only borrow `call`, which must outlive the client's call. If they owned it, the
  // client's threads would need the GIL to let go of them, and could not be joined while it is
  // held.
  explicit FileCall(nb::handle call);

  std::string path;
  std::shared_ptr<FileSystem> file_system;  // Null for local files.
  std::optional<Parallel> parallel;
};

}  // namespace embank::python
