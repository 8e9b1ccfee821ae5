// Reads any bytes as a checkpoint's manifest. One that is accepted names only files in its own
// folder, and can be written and read again.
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
  const std::string written = Compose(*manifest);
  const absl::StatusOr<embank::io::Manifest> again = embank::io::ParseManifest(written);
  if (!again.ok() || Compose(*again) != written) abort();
  return 0;
}
