#include "common/wire/tallies.h"

#include <algorithm>

namespace embank::wire {

v1::StatsReply ToProto(const RowTally& tally) {
  v1::StatsReply proto;
  proto.set_rows(tally.rows);
  proto.set_changed(tally.changed);
  proto.set_trained(tally.trained);
  proto.set_non_finite(tally.non_finite);
  for (const ScoredRow& row : tally.non_finite_ids.Sorted()) proto.add_non_finite_ids(row.id);
  for (const ScoredRow& row : tally.largest.Sorted()) {
    proto.add_largest_ids(row.id);
    proto.add_largest_norms(row.score);
  }
  proto.set_least_norm(tally.least_norm);
  proto.set_sum_of_norms(tally.sum_of_norms);
  proto.mutable_norms()->Add(tally.norms.begin(), tally.norms.end());
  proto.mutable_ages()->Add(tally.ages.begin(), tally.ages.end());
  return proto;
}

absl::StatusOr<RowTally> FromProto(const v1::StatsReply& proto) {
  RowTally tally{proto.rows(), proto.changed(), proto.trained(), proto.non_finite()};
  if (proto.norms_size() != std::ssize(tally.norms) ||
      proto.ages_size() != std::ssize(tally.ages) ||
      proto.largest_ids_size() != proto.largest_norms_size())
    return absl::InternalError("a shard's statistics are malformed");
  for (const int64_t id : proto.non_finite_ids()) tally.non_finite_ids.Offer({0, id});
  for (int i = 0; i < proto.largest_ids_size(); ++i)
    tally.largest.Offer({proto.largest_norms(i), proto.largest_ids(i)});
  tally.least_norm = proto.least_norm();
  tally.sum_of_norms = proto.sum_of_norms();
  std::ranges::copy(proto.norms(), tally.norms.begin());
  std::ranges::copy(proto.ages(), tally.ages.begin());
  return tally;
}

}  // namespace embank::wire
