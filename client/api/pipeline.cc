#include <algorithm>
#include <deque>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <embank/pipeline.h>

#include "client/connection/connection.h"
#include "common/base/buffer.h"
#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"

namespace embank {
namespace {

using Plans = absl::flat_hash_map<uint64_t, IdPlan>;  // By table ID.

// A background call with the memory that it uses.
struct OwnedCall {
  std::vector<Buffer> buffers;
  std::vector<absl::Span<float>> rows;  // Of a prefetch.
  Plans plans;                          // Of a prefetch.
  Pending pending;                      // Last, so that it ends before the buffers go.

  template <typename T>
  absl::Span<const T> Copy(absl::Span<const T> items) {
    auto* const copy =
        reinterpret_cast<T*>(buffers.emplace_back(AllocateBuffer(items.size() * sizeof(T))).get());
    std::copy(items.begin(), items.end(), copy);
    return {copy, items.size()};
  }

  std::optional<Bags> Copy(std::optional<Bags> bags) {
    if (!bags) return bags;
    bags->offsets = Copy(bags->offsets);
    bags->per_sample_weights = Copy(bags->per_sample_weights);
    return bags;
  }
};

bool HasPlan(const Table& table) { return internal::TableAccess::PlanOf(table).has_value(); }

size_t RowsOf(const PrefetchItem& item) {
  if (!item.bags) return item.ids.size();
  const size_t offsets = item.bags->offsets.size();
  return item.bags->include_last_offset && offsets > 0 ? offsets - 1 : offsets;
}

}  // namespace

struct Pipeline::State {
  Client client;
  std::deque<OwnedCall> prefetches = {};
  std::deque<OwnedCall> updates = {};
  std::vector<Buffer> lent = {};  // Holds what Next returned last.
  Plans lent_plans = {};

  Table WithLentPlan(const Table& table) const {
    const auto found = lent_plans.find(table.id());
    return HasPlan(table) || found == lent_plans.end() ? table : table.WithPlan(found->second);
  }

  ~State() {
    for (OwnedCall& unused : prefetches) unused.pending.Wait().IgnoreError();
  }

  // Forgets the updates that have ended, up to the first that failed.
  absl::Status Settle(size_t leave_running) {
    while (!updates.empty() && (updates.size() > leave_running ||
                                updates.front().pending.WaitFor(absl::ZeroDuration()))) {
      const absl::Status status = updates.front().pending.Wait();
      updates.pop_front();
      if (!status.ok()) return About("an earlier background update failed", status);
    }
    return absl::OkStatus();
  }
};

Pipeline::Pipeline(Client client) : state_(new State{std::move(client)}) {}
Pipeline::Pipeline(Pipeline&& other) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&& other) noexcept = default;
Pipeline::~Pipeline() = default;

absl::Status Pipeline::Prefetch(absl::Span<const PrefetchItem> items) {
  EMBANK_RETURN_IF_ERROR(state_->Settle(kMostUpdates));
  return CatchExhaustion("the client", [&] {
    OwnedCall call;
    std::vector<LookupItem> lookups;
    for (const PrefetchItem& item : items) {
      const size_t floats = RowsOf(item) * item.table.dim();
      const std::shared_ptr<float> out = state_->client.AllocateOutput(floats);
      call.buffers.emplace_back(out, nullptr);
      call.rows.emplace_back(out.get(), floats);
      const Table table =
          HasPlan(item.table) ? item.table : item.table.WithPlan(call.plans[item.table.id()]);
      lookups.push_back({table, call.Copy(item.ids), call.rows.back(), call.Copy(item.bags)});
    }
    call.pending = state_->client.PrefetchMany(lookups);
    state_->prefetches.push_back(std::move(call));
    return absl::OkStatus();
  });
}

absl::StatusOr<std::vector<absl::Span<float>>> Pipeline::Next() {
  std::deque<OwnedCall>& prefetches = state_->prefetches;
  absl::Status status = prefetches.empty()
                            ? absl::FailedPreconditionError("call Prefetch before each Next")
                            : prefetches.front().pending.Wait();
  EMBANK_RETURN_IF_ERROR(state_->Settle(kMostUpdates));
  if (prefetches.empty()) return status;
  OwnedCall oldest = std::move(prefetches.front());
  prefetches.pop_front();
  EMBANK_RETURN_IF_ERROR(status);
  state_->lent = std::move(oldest.buffers);
  state_->lent_plans = std::move(oldest.plans);
  return std::move(oldest.rows);
}

absl::Status Pipeline::Update(absl::Span<const UpdateItem> items) {
  EMBANK_RETURN_IF_ERROR(state_->Settle(kMostUpdates - 1));
  return CatchExhaustion("the client", [&] {
    OwnedCall call;
    std::vector<UpdateItem> updates;
    for (const UpdateItem& item : items) {
      updates.push_back({state_->WithLentPlan(item.table), call.Copy(item.ids),
                         call.Copy(item.gradients), call.Copy(item.bags), item.lr, item.beta1});
    }
    call.pending = state_->client.UpdateManyAsync(updates);
    state_->updates.push_back(std::move(call));
    return absl::OkStatus();
  });
}

absl::Status Pipeline::Flush() { return state_->Settle(0); }

}  // namespace embank
