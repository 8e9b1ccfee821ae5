#include <array>
#include <utility>
#include <vector>

#include <embank/table.h>

#include "client/admin/catalog_calls.h"
#include "client/connection/connection.h"
#include "client/write/removal.h"
#include "common/base/status_macros.h"

namespace embank {

using internal::LookupArguments;
using internal::WriteArguments;

Table::Table(std::shared_ptr<internal::Connection> connection,
             std::shared_ptr<internal::TableState> state)
    : connection_(std::move(connection)), state_(std::move(state)) {}

const TableSpec& Table::spec() const { return state_->entry.spec; }

uint64_t Table::id() const { return state_->entry.id; }

int64_t Table::step() const { return state_->step; }

bool Table::was_restored() const { return state_->epoch != 0; }

int64_t Table::stored_rows() const { return state_->stored_rows; }

absl::Status Table::Refresh() const {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->RouterOf(*state_));
  EMBANK_ASSIGN_OR_RETURN(const TableReport report, internal::FindTable(*router, name()));
  if (report.entry.id != state_->entry.id) {
    return AboutTable(name(), absl::NotFoundError("it was replaced, so open it again"));
  }
  return connection_->AdoptIfCurrent(*router, report);
}

Table Table::WithPlan(const IdPlan& plan) const {
  Table planned = *this;
  planned.plan_ = plan;
  return planned;
}

Table Table::WithStride(int64_t floats) const {
  Table strided = *this;
  strided.stride_ = floats;
  return strided;
}

absl::Status Table::Lookup(absl::Span<const int64_t> ids, absl::Span<float> out) const {
  return connection_->Lookup(std::array{LookupArguments{{state_, ids, {}, plan_, stride_}, out}});
}

absl::Status Table::Update(absl::Span<const int64_t> ids, absl::Span<const float> gradients,
                           UpdateOptions options) const {
  return connection_->Write(
      std::array{
          WriteArguments{{state_, ids, {}, plan_, stride_}, gradients, options.lr, options.beta1}},
      Merge::kSum);
}

absl::Status Table::Assign(absl::Span<const int64_t> ids, absl::Span<const float> values) const {
  return connection_->Write(std::array{WriteArguments{{state_, ids, {}, plan_, stride_}, values}},
                            Merge::kKeepLast);
}

absl::Status Table::LookupBags(absl::Span<const int64_t> ids, const Bags& bags,
                               absl::Span<float> out) const {
  return connection_->Lookup(std::array{LookupArguments{{state_, ids, bags, plan_, stride_}, out}});
}

absl::Status Table::UpdateBags(absl::Span<const int64_t> ids, const Bags& bags,
                               absl::Span<const float> gradients, UpdateOptions options) const {
  return connection_->Write(
      std::array{WriteArguments{
          {state_, ids, bags, plan_, stride_}, gradients, options.lr, options.beta1}},
      Merge::kSum);
}

absl::StatusOr<int64_t> Table::Delete(absl::Span<const int64_t> ids) const {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->RouterOf(*state_));
  EMBANK_RETURN_IF_ERROR(connection_->WaitForTurn());
  return internal::DeleteRows(*router, *state_, ids, connection_->writers());
}

absl::StatusOr<int64_t> Table::Evict(int64_t idle_steps) const {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->RouterOf(*state_));
  EMBANK_RETURN_IF_ERROR(connection_->WaitForTurn());
  EMBANK_RETURN_IF_ERROR(Refresh());  // Other clients may have taken steps.
  return internal::EvictRows(*router, *state_, idle_steps, connection_->writers());
}

Scanner Table::Scan(int64_t batch_size) const { return {connection_, state_, batch_size}; }

Pending Table::LookupAsync(absl::Span<const int64_t> ids, absl::Span<float> out) const {
  return connection_->LookupAsync(
      std::vector{LookupArguments{{state_, ids, {}, plan_, stride_}, out}});
}

Pending Table::UpdateAsync(absl::Span<const int64_t> ids, absl::Span<const float> gradients,
                           UpdateOptions options) const {
  return connection_->WriteAsync(
      std::vector{
          WriteArguments{{state_, ids, {}, plan_, stride_}, gradients, options.lr, options.beta1}},
      Merge::kSum);
}

Pending Table::AssignAsync(absl::Span<const int64_t> ids, absl::Span<const float> values) const {
  return connection_->WriteAsync(
      std::vector{WriteArguments{{state_, ids, {}, plan_, stride_}, values}}, Merge::kKeepLast);
}

Pending Table::LookupBagsAsync(absl::Span<const int64_t> ids, const Bags& bags,
                               absl::Span<float> out) const {
  return connection_->LookupAsync(
      std::vector{LookupArguments{{state_, ids, bags, plan_, stride_}, out}});
}

Pending Table::UpdateBagsAsync(absl::Span<const int64_t> ids, const Bags& bags,
                               absl::Span<const float> gradients, UpdateOptions options) const {
  return connection_->WriteAsync(
      std::vector{WriteArguments{
          {state_, ids, bags, plan_, stride_}, gradients, options.lr, options.beta1}},
      Merge::kSum);
}

}  // namespace embank
