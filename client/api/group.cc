#include <array>
#include <utility>

#include <embank/group.h>

#include "client/connection/items.h"
#include "common/base/status_macros.h"
#include "common/model/spec.h"

namespace embank {

absl::StatusOr<Group> Client::JoinGroup(const std::string& name, GroupOptions options) const {
  EMBANK_RETURN_IF_ERROR(connection_->router().status());
  EMBANK_RETURN_IF_ERROR(ValidateGroup(name, options.rank, options.world_size));
  return Group(connection_, std::make_shared<internal::GroupState>(name, options));
}

Group::Group(std::shared_ptr<internal::Connection> connection,
             std::shared_ptr<internal::GroupState> state)
    : connection_(std::move(connection)), state_(std::move(state)) {}

const std::string& Group::name() const { return state_->name(); }

const GroupOptions& Group::options() const { return state_->options(); }

absl::Status Group::Update(const Table& table, absl::Span<const int64_t> ids,
                           absl::Span<const float> gradients, UpdateOptions options) const {
  return UpdateMany(std::array{UpdateItem{table, ids, gradients, {}, options.lr, options.beta1}});
}

absl::Status Group::UpdateMany(absl::Span<const UpdateItem> items) const {
  EMBANK_ASSIGN_OR_RETURN(const auto writes, internal::AllArguments(*connection_, items));
  return connection_->UpdateTogether(*state_, writes);
}

Pending Group::UpdateManyAsync(absl::Span<const UpdateItem> items) const {
  return connection_->UpdateTogetherAsync(state_, internal::AllArguments(*connection_, items));
}

}  // namespace embank
