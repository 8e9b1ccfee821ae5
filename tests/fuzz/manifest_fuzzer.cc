// Reads any bytes as a checkpoint's manifest. One that is accepted names only files in its own
// folder and a parent beside it, and can be written and read again.
#include <cstdlib>

#include "io/checkpoint/manifest.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string text(reinterpret_cast<const char*>(data), size);
  embank::io::Seal(text);  // Or the checksum would stop every change.
  const absl::StatusOr<embank::io::Manifest> manifest = embank::io::ParseManifest(text);
  if (!manifest.ok()) return 0;
  for (const embank::io::SavedFile* file : manifest->files()) {
    if (file->name == ".." || file->name.find('/') != std::string::npos) abort();
  }
  if (const auto& parent = manifest->parent) {
    if (parent->folder == ".." || parent->folder.find('/') != std::string::npos) abort();
  }
  for (const embank::io::SavedTable& table : manifest->tables) {
    if (table.incremental && (!manifest->parent || table.ids.size() != table.files.size())) abort();
  }
  const std::string written = Compose(*manifest);
  const absl::StatusOr<embank::io::Manifest> again = embank::io::ParseManifest(written);
  if (!again.ok() || Compose(*again) != written) abort();
  return 0;
}
