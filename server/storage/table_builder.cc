#include "server/storage/table_builder.h"

#include <algorithm>
#include <optional>
#include <system_error>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "common/sizing/sizing.h"
#include "common/threads/work_queue.h"

namespace embank {
namespace {

constexpr int64_t kChunkBytes = int64_t{8} << 20;
constexpr size_t kMostThreads = 8;
static_assert(kMostThreads * kChunkBytes <= TableMemory::kSpareBytes);

std::string Format(int64_t bytes) { return FormatBytes(static_cast<double>(bytes)); }

// The ways to make a table fit, of which each of `shards` shards has `rows` rows and `free` bytes.
std::string Advice(const TableSpec& spec, size_t shards, uint32_t partitions, int64_t rows,
                   int64_t free, int copies) {
  std::string advice = "raise --memory-limit";
  const std::optional<int64_t> needed = ShardsFor(spec, partitions, free / copies);
  if (needed) absl::StrAppend(&advice, ", use ", std::max<size_t>(*needed, shards + 1), " shards");
  TableSpec smaller = spec;
  smaller.dtype = DType::kBFloat16;
  if (rows <= free / RecordBytes(smaller)) absl::StrAppend(&advice, ", use bfloat16");
  smaller = spec;
  smaller.optimizer = RowWiseAdagrad{};
  if (rows <= free / RecordBytes(smaller)) absl::StrAppend(&advice, ", use RowWiseAdagrad");
  return absl::StrCat(
      advice, " or make the table smaller; with grow set, only rows that are written take memory");
}

}  // namespace

TableBuilder::TableBuilder(const TableSpec& spec, const Layout& layout, uint32_t member,
                           TableMemory memory, const TableExtras& extras)
    : memory_(std::move(memory)) {
  const absl::Status started = Start(spec, layout, member, extras);
  if (!started.ok() || chunks_.empty()) {
    outcome_ = Outcome::Done(started);
    return;
  }
  const size_t threads = std::min({UsableCores(), kMostThreads, chunks_.size()});
  try {
    while (threads_.size() < threads) threads_.emplace_back([this] { Work(); });
  } catch (const std::system_error&) {
    if (threads_.empty()) throw;  // Fewer threads only take longer.
  }
}

TableBuilder::~TableBuilder() {
  next_chunk_ = chunks_.size();
  for (std::thread& thread : threads_) thread.join();
}

absl::Status TableBuilder::Start(const TableSpec& spec, const Layout& layout, uint32_t member,
                                 const TableExtras& extras) {
  const Partitioner partitioner = layout.partitioner();
  const std::vector<uint32_t> served = layout.PartitionsOf(member);
  std::vector<uint32_t> partitions = served;
  partitions.insert(partitions.end(), extras.backups.begin(), extras.backups.end());
  const int64_t dense_rows = spec.grow ? 0 : spec.rows;
  const int64_t rows = rows_ = partitioner.RowsIn(partitions, dense_rows);
  const int64_t record_bytes = RecordBytes(spec);
  const double bytes = static_cast<double>(rows) * static_cast<double>(record_bytes);
  need_ = absl::StrCat("table ", Quote(spec.name), " needs ", FormatBytes(bytes), " on shard ",
                       layout.members[member].address);

  const int64_t free = memory_.budget.free();
  if (bytes > static_cast<double>(free)) {
    return absl::ResourceExhaustedError(absl::StrCat(
        need_, ", which has ", Format(free), " of ", Format(memory_.budget.limit()), " free; ",
        Advice(spec, layout.members.size(), partitioner.partitions(), rows, free,
               extras.backups.empty() ? 1 : 2)));
  }
  EMBANK_RETURN_IF_ERROR(CheckAvailable(rows * record_bytes));
  auto table = StoredTable::Allocate(spec, partitioner, served, memory_, extras);
  if (!table.ok()) {
    return {table.status().code(),
            absl::StrCat(need_, ": ", table.status().message(),
                         "; free some memory there, make the table smaller or set grow")};
  }
  table_ = *std::move(table);

  const int64_t chunk_rows = std::max<int64_t>(kChunkBytes / record_bytes, 1);
  for (uint32_t partition : partitions) {
    const int64_t end = partitioner.RowsIn(partition, dense_rows);
    for (int64_t begin = 0; begin < end; begin += chunk_rows) {
      chunks_.push_back({partition, begin, std::min(begin + chunk_rows, end)});
    }
  }
  return absl::OkStatus();
}

absl::Status TableBuilder::CheckAvailable(int64_t bytes) const {
  if (bytes == 0 || !memory_.device.is_host()) return absl::OkStatus();
  const int64_t available = memory_.available_on_host();
  if (bytes <= available - TableMemory::kSpareBytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      need_, ", which is within its limit, but its machine or cgroup has only ", Format(available),
      " left; free some memory there, make the table smaller or set grow"));
}

void TableBuilder::Work() {
  const int64_t record_bytes = RecordBytes(table_->spec());
  int64_t checked_bytes = kChunkBytes;  // How much may be touched before the next check.
  for (size_t index = next_chunk_++; index < chunks_.size(); index = next_chunk_++) {
    const Chunk& chunk = chunks_[index];
    const int64_t bytes = (chunk.end - chunk.begin) * record_bytes;
    absl::Status status;
    if (bytes > checked_bytes) {
      checked_bytes = kChunkBytes;
      status = CheckAvailable(bytes);
    }
    checked_bytes -= bytes;
    if (status.ok()) table_->Initialize(chunk.partition, chunk.begin, chunk.end);

    MutexLock lock(mutex_);
    if (outcome_.done) return;
    outcome_.status = status;
    outcome_.progress += chunk.end - chunk.begin;
    outcome_.done = !status.ok() || std::cmp_equal(outcome_.progress, rows_);
    if (outcome_.done) {
      done_.NotifyAll();
      return;
    }
  }
}

Outcome TableBuilder::Wait(Deadline deadline) {
  MutexLock lock(mutex_);
  while (!outcome_.done && done_.WaitUntil(mutex_, deadline)) {
  }
  return outcome_;
}

std::shared_ptr<StoredTable> TableBuilder::table() {
  MutexLock lock(mutex_);
  return outcome_.done && outcome_.status.ok() ? table_ : nullptr;
}

}  // namespace embank
