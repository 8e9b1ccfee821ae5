#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/table.h>

#include "client/connection.h"
#include "common/exhaustion.h"
#include "common/status_macros.h"
#include "common/wire/call.h"
#include "common/wire/methods.h"
#include "embank/v1/shard.pb.h"

namespace embank {

Scanner::Scanner(std::shared_ptr<internal::Connection> connection,
                 std::shared_ptr<internal::TableState> table, int64_t batch_size)
    : connection_(std::move(connection)), table_(std::move(table)), batch_size_(batch_size) {}

absl::StatusOr<StoredRows> Scanner::Next() {
  EMBANK_ASSIGN_OR_RETURN(const auto cluster, connection_->ClusterOf(*table_));
  StoredRows found;
  const auto ask_next_shard = [&] {
    v1::ScanRequest request;
    request.set_generation(cluster->layout.generation);
    request.set_table_id(table_->entry.id);
    request.mutable_from()->set_partition(partition_);
    request.mutable_from()->set_cursor(cursor_);
    request.set_most(std::min<size_t>(batch_size_, internal::UnitsPerPiece(table_->row_bytes())));
    wire::Call call{cluster->endpoints[shard_].get()};
    call.channel = call.endpoint->LeaseChannel();
    call.request = wire::MessageWriter(call.channel).Finish(request);
    call.reply_bytes = request.most() * table_->row_bytes();
    wire::CallAll(wire::kScan, {&call, 1}, {.timeout = cluster->timeout});

    v1::ScanReply reply;
    EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::DecodeReply(call, reply));
    const size_t count = arrays.ids.remaining() / sizeof(int64_t);
    if (arrays.values.remaining() != count * table_->row_bytes()) {
      return absl::InternalError(absl::StrCat("shard ", call.endpoint->address(),
                                              " sent rows that do not match their IDs"));
    }
    found = {arrays.ids.Read<int64_t>(count), arrays.values.Read<float>(count * table_->dim())};
    partition_ = reply.next().partition();
    cursor_ = reply.next().cursor();
    if (!reply.has_next()) ++shard_;
    return absl::OkStatus();
  };
  absl::Status status;
  if (batch_size_ < 1)
    status = absl::InvalidArgumentError(
        absl::StrCat("batch_size must be at least 1, not ", batch_size_));
  while (status.ok() && found.ids.empty() && shard_ < cluster->endpoints.size()) {
    status = CatchExhaustion("the client", ask_next_shard);
  }
  EMBANK_RETURN_IF_ERROR(AboutTable(table_->entry.spec.name, status));
  return found;
}

}  // namespace embank
