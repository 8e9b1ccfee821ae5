#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <embank/devices.h>

#include "common/base/text.h"

namespace embank {
namespace {

// NVML comes with the driver, and a toolkit may lack its header, so it is loaded by name.
class Nvml {
 public:
  using Handle = void*;
  static constexpr int kNoSuchFunction = 13;

  Nvml()
      : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)),
        started_(Call("nvmlInit_v2")) {}
  ~Nvml() {
    if (started_ == 0) Call("nvmlShutdown");
    if (library_ != nullptr) dlclose(library_);
  }
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;

  bool loaded() const { return library_ != nullptr; }
  int started() const { return started_; }

  // 0 for success.
  template <typename... Arguments>
  int Call(const char* name, Arguments... arguments) const {
    const auto function = Find<int (*)(Arguments...)>(name);
    return function == nullptr ? kNoSuchFunction : function(arguments...);
  }

  std::string Text(const char* name, Handle handle) const {
    std::array<char, 128> text{};
    return Call(name, handle, text.data(), unsigned{text.size() - 1}) == 0 ? text.data() : "";
  }

  std::string Explain(int error) const {
    const auto function = Find<const char* (*)(int)>("nvmlErrorString");
    return function == nullptr ? absl::StrCat("error ", error) : function(error);
  }

 private:
  template <typename Function>
  Function Find(const char* name) const {
    return library_ == nullptr ? nullptr : reinterpret_cast<Function>(dlsym(library_, name));
  }

  void* library_;
  int started_;
};

int ReadMemory(const Nvml& nvml, Nvml::Handle handle, Gpu& gpu) {
  struct {
    unsigned version;
    int64_t total, reserved, free, used;
  } second{};
  second.version = sizeof(second) | 2U << 24;
  if (nvml.Call("nvmlDeviceGetMemoryInfo_v2", handle, &second) == 0) {
    gpu.total = second.total;
    gpu.reserved = second.reserved;
    gpu.free = second.free;
  } else {
    std::array<int64_t, 3> first{};  // Total, free and used.
    if (const int error = nvml.Call("nvmlDeviceGetMemoryInfo", handle, first.data()); error != 0)
      return error;
    gpu.total = first[0];
    gpu.free = first[1];
  }
  // Drivers differ on whether their own `used` includes what is reserved.
  gpu.used = gpu.total - gpu.reserved.value_or(0) - gpu.free;
  return 0;
}

struct Card {
  Nvml::Handle handle = nullptr;
  std::string uuid;
};

// An entry of CUDA_VISIBLE_DEVICES is an index, the start of one GPU's UUID, or a MIG instance's.
std::optional<Card> Resolve(const Nvml& nvml, const std::vector<Card>& cards,
                            const std::string& entry) {
  if (size_t index = 0; absl::SimpleAtoi(entry, &index)) {
    return index < cards.size() ? std::optional(cards[index]) : std::nullopt;
  }
  if (Card instance{nullptr, entry}; absl::StartsWith(entry, "MIG-")) {
    const bool found = nvml.Call("nvmlDeviceGetHandleByUUID", entry.c_str(), &instance.handle) == 0;
    return found ? std::optional(instance) : std::nullopt;
  }
  const auto matches = [&](const Card& card) {
    return absl::StartsWith(entry, "GPU-") && absl::StartsWith(card.uuid, entry);
  };
  if (std::count_if(cards.begin(), cards.end(), matches) != 1) return std::nullopt;
  return *std::find_if(cards.begin(), cards.end(), matches);
}

// As in CUDA, a wrong entry ends the list, and a repeated one empties it.
std::vector<Card> Visible(const Nvml& nvml, const std::vector<Card>& cards,
                          std::vector<std::string>& notes) {
  const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
  if (variable == nullptr) return cards;
  std::vector<Card> visible;
  for (absl::string_view entry : absl::StrSplit(variable, ',')) {
    const std::optional<Card> card =
        Resolve(nvml, cards, std::string(absl::StripAsciiWhitespace(entry)));
    if (!card) break;
    if (std::any_of(visible.begin(), visible.end(),
                    [&](const Card& one) { return one.uuid == card->uuid; })) {
      visible.clear();
      break;
    }
    visible.push_back(*card);
  }
  notes.push_back(absl::StrCat("CUDA_VISIBLE_DEVICES is ", Quote(variable), ", which leaves ",
                               visible.size(), " of ", Plural(std::ssize(cards), "GPU"), "."));
  return visible;
}

}  // namespace

GpuList ListGpus() {
  const Nvml nvml;
  if (!nvml.loaded())
    return {{}, {"There is no NVIDIA driver here: libnvidia-ml.so.1 was not found."}};
  unsigned count = 0;
  if (const int error =
          nvml.started() != 0 ? nvml.started() : nvml.Call("nvmlDeviceGetCount_v2", &count);
      error != 0) {
    return {{}, {absl::StrCat("The NVIDIA driver does not answer: ", nvml.Explain(error), ".")}};
  }
  std::vector<Card> cards;
  GpuList list;
  for (unsigned i = 0; i < count; ++i) {
    Card card;
    // A GPU that this process may not open is not one that CUDA counts.
    if (nvml.Call("nvmlDeviceGetHandleByIndex_v2", i, &card.handle) != 0) continue;
    card.uuid = nvml.Text("nvmlDeviceGetUUID", card.handle);
    cards.push_back(card);
  }
  size_t index = 0;
  for (const Card& card : Visible(nvml, cards, list.notes)) {
    Gpu gpu;
    gpu.device = absl::StrCat("cuda:", index++);
    gpu.name = nvml.Text("nvmlDeviceGetName", card.handle);
    gpu.uuid = card.uuid;
    if (const int error = ReadMemory(nvml, card.handle, gpu); error != 0) {
      list.notes.push_back(
          absl::StrCat(gpu.device, " does not report its memory: ", nvml.Explain(error), "."));
    } else {
      list.gpus.push_back(gpu);
    }
  }
  if (list.gpus.empty()) return list;
  list.notes.emplace_back(
      "Only a GPU's free memory is usable: the driver reserves some, and other processes hold what "
      "is used. Each new process then spends several hundred MiB of it on a CUDA context.");
  const auto differs = [&](const Card& card) {
    return nvml.Text("nvmlDeviceGetName", card.handle) != list.gpus[0].name;
  };
  const char* order = std::getenv("CUDA_DEVICE_ORDER");
  if (std::any_of(cards.begin(), cards.end(), differs) &&
      (order == nullptr || std::string(order) != "PCI_BUS_ID")) {
    list.notes.emplace_back(
        "These GPUs differ, and CUDA numbers the fastest first; set CUDA_DEVICE_ORDER=PCI_BUS_ID "
        "to make its numbers these.");
  }
  return list;
}

}  // namespace embank
