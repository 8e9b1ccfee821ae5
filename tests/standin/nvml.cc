// A stand-in for the driver's libnvidia-ml.so.1, with three GPUs. The last answers only as an old
// driver would.
#include <cstdint>
#include <cstring>

namespace {

struct Card {
  const char* name;
  const char* uuid;
  uint64_t total_mib, reserved_mib, free_mib;
};

constexpr Card kCards[] = {
    {"Big", "GPU-aaaa-1", 81920, 512, 80000},  // NOLINT(modernize-avoid-c-arrays)
    {"Big", "GPU-aabb-2", 81920, 512, 1000},
    {"Old", "GPU-cccc-3", 16384, 0, 16000}};

int Copy(const char* text, char* out, unsigned size) {
  strncpy(out, text, size);
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NVIDIA's names.
extern "C" {
int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 3;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const Card** card) {
  *card = &kCards[index];
  return 0;
}

int nvmlDeviceGetName(const Card* card, char* out, unsigned size) {
  return Copy(card->name, out, size);
}
int nvmlDeviceGetUUID(const Card* card, char* out, unsigned size) {
  return Copy(card->uuid, out, size);
}

int nvmlDeviceGetMemoryInfo(const Card* card, uint64_t* total_free_used) {
  total_free_used[0] = card->total_mib << 20;
  total_free_used[1] = card->free_mib << 20;
  total_free_used[2] = (card->total_mib - card->free_mib) << 20;
  return 0;
}

int nvmlDeviceGetMemoryInfo_v2(const Card* card, uint64_t* fields) {
  if (card->reserved_mib == 0 || static_cast<uint32_t>(fields[0]) != (40 | 2 << 24)) return 25;
  fields[1] = card->total_mib << 20;
  fields[2] = card->reserved_mib << 20;
  fields[3] = card->free_mib << 20;
  fields[4] = fields[1] - fields[2] - fields[3];
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
