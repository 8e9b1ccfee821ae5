#include <absl/strings/str_cat.h>
#include <embank/devices.h>

#include "cli/commands/commands.h"
#include "cli/commands/report.h"
#include "cli/commands/text_table.h"
#include "common/base/status_macros.h"
#include "server/storage/host_memory.h"

namespace embank::cli {

absl::StatusOr<int> Devices(bool json) {
  EMBANK_ASSIGN_OR_RETURN(const HostMemory host, ReadHostMemory());
  auto [gpus, notes] = ListGpus();
  const int64_t barred = host.machine - host.total;
  const int64_t limit = DefaultMemoryLimit(host.total, 1);
  if (barred > 0) {
    notes.push_back(absl::StrCat("This process's cgroup allows ", Bytes(host.total),
                                 " of the host's memory; the rest counts as reserved."));
  }
  notes.push_back(absl::StrCat("A shard on the host takes at most ", Bytes(limit),
                               " by default, which leaves room for the system and for requests, "
                               "and never more than is free. Page cache counts as free."));

  if (json) {
    Json report = {{"gpus", Json::array()},
                   {"host",
                    {{"total", host.machine},
                     {"reserved", barred},
                     {"used", host.total - host.available},
                     {"free", host.available},
                     {"default_memory_limit", limit}}},
                   {"notes", notes}};
    for (const Gpu& gpu : gpus) {
      report["gpus"].push_back({{"device", gpu.device},
                                {"name", gpu.name},
                                {"uuid", gpu.uuid},
                                {"total", gpu.total},
                                {"reserved", OrNull(gpu.reserved)},
                                {"used", gpu.used},
                                {"free", gpu.free}});
    }
    PrintJson(report);
    return kDone;
  }
  TextTable table = {{"DEVICE", "TOTAL", "RESERVED", "USED", "FREE", "NAME"}};
  for (const Gpu& gpu : gpus) {
    table.push_back({gpu.device, Bytes(gpu.total), gpu.reserved ? Bytes(*gpu.reserved) : "-",
                     Bytes(gpu.used), Bytes(gpu.free), gpu.name});
  }
  table.push_back({"cpu", Bytes(host.machine), Bytes(barred), Bytes(host.total - host.available),
                   Bytes(host.available), "host memory"});
  Print(table, std::cout);
  PrintNotes(notes);
  return kDone;
}

}  // namespace embank::cli
