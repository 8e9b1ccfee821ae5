#include "common/rows/record_converter.h"

#include <algorithm>

#include "common/base/portable.h"
#include "common/base/status_macros.h"
#include "common/model/declarations.h"
#include "common/model/spec.h"

namespace embank {

RecordConverter::RecordConverter(const TableSpec& from, const TableSpec& to, Kept kept)
    : from_(from), to_(to), kept_(kept), rest_(WholeRecordBytes(to) - WeightBytes(to)) {
  Optimizer optimizer = to.optimizer;
  size_t filled = 0;
  for (const StateTensor& state : Declare(optimizer).state) {
    for (size_t i = 0; i < state.RowBytes(to.dim) / sizeof(float); ++i)
      Store(rest_.data(), filled++, static_cast<float>(state.initial_value));
  }
  if (to.grow) Store(rest_.data(), filled, static_cast<uint32_t>(kept.step));
}

absl::StatusOr<InRows> RecordConverter::Convert(std::span<const int64_t> ids, InRows in) {
  if (out_.size() < in.size()) {
    memory_.resize(in.size() * WholeRecordBytes(to_));
    out_ = RowsAt(memory_.data(), in.size(), WholeRecordBytes(to_));
  }
  const int64_t old_weights = WeightBytes(from_);
  const int64_t new_weights = WeightBytes(to_);
  const int64_t old_record = RecordBytes(from_);
  const int64_t state_bytes = RecordBytes(to_) - new_weights;
  for (size_t i = 0; !rest_.empty() && i < in.size(); ++i) {
    std::byte* const rest = out_[i] + new_weights;
    std::ranges::copy(rest_, rest);
    if (kept_.state) std::copy_n(in[i] + old_weights, state_bytes, rest);
    if (kept_.ages && from_.grow && to_.grow) {
      const auto step = Load<uint32_t>(in[i] + old_record, 0);
      Store(rest + state_bytes, 0, step - static_cast<uint32_t>(kept_.steps_back));
    }
  }
  EMBANK_RETURN_IF_ERROR(ConvertRows(from_.dtype, to_.dtype, to_.dim, in, out_, ids));
  return InRows(out_.data(), in.size());
}

}  // namespace embank
