#include "server/queries/sweep.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <memory>
#include <optional>
#include <vector>

#include "common/base/exhaustion.h"
#include "common/threads/parallel.h"
#include "common/threads/work_queue.h"
#include "server/kernels/host_records.h"

namespace embank {
namespace {

// Never destroyed, so that exiting does not wait for its threads.
WorkQueue& Sweepers() {
  static auto* const sweepers = new WorkQueue(UsableCores());
  return *sweepers;
}

// On Linux each thread has a niceness of its own.
void GiveWay() { setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, getpid()) + 5); }

}  // namespace

absl::Status Sweep::Run(absl::FunctionRef<void()> work) {
  const size_t bytes =
      table_.RowsPerPartition() * partitions_.size() * table_.format().weight_bytes;
  const size_t threads = std::min({bytes / kBytesPerThread + 1, partitions_.size(), UsableCores()});
  std::vector<std::future<absl::Status>> results;
  results.reserve(threads);
  absl::Status status = CatchExhaustion("it", [&] {
    while (results.size() < threads) {
      auto job = std::make_shared<std::packaged_task<absl::Status()>>([work] {
        GiveWay();
        return CatchExhaustion("it", [&] { return work(), absl::OkStatus(); });
      });
      std::future<absl::Status> result = job->get_future();
      Sweepers().Add([job] { (*job)(); });
      results.push_back(std::move(result));
    }
    return absl::OkStatus();
  });
  for (std::future<absl::Status>& result : results) status.Update(result.get());
  return has_ended_() ? absl::CancelledError("its caller has gone") : status;
}

void Sweep::Visit(absl::FunctionRef<void(const SweptRows&)> visit) {
  const RecordFormat& format = table_.format();
  const size_t most = (size_t{256} << 10) / (format.dim * sizeof(float) + 16) + 1;
  const bool decodes = format.dtype != DType::kFloat32;
  std::vector<float> decoded(decodes ? most * format.dim : 0);
  const auto floats = RowsAt(reinterpret_cast<std::byte*>(decoded.data()), decodes ? most : 0,
                             format.dim * sizeof(float));
  RowList rows;
  const auto show = [&](Part part, Records on_host) {
    const InRows records(on_host.data(), part.count);
    if (decodes) DecodeRows(format.dtype, format.dim, records, floats);
    visit({part.Of(std::span(rows.ids)), part.Of(std::span(rows.steps)), records,
           decodes ? InRows(floats.data(), part.count) : records});
  };
  for (size_t i = next_++; i < partitions_.size(); i = next_++) {
    for (std::optional<uint64_t> cursor = 0; cursor && !has_ended_();) {
      rows.ids.clear();
      rows.records.clear();
      rows.steps.clear();
      ReaderLock lock(table_.stripes().Of(partitions_[i]).mutex);
      cursor = table_.index().List(partitions_[i], *cursor, most, rows);
      WithHostRecords(table_.device(), format, rows.records, show);
    }
  }
}

}  // namespace embank
