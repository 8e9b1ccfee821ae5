#include "server/queries/tally.h"

#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "common/base/status_macros.h"
#include "common/model/declarations.h"
#include "common/rows/codec.h"
#include "common/threads/mutex.h"
#include "server/kernels/random.h"

namespace embank {
namespace {

// What a table's records held at first.
class FirstRecords {
 public:
  FirstRecords(const StoredTable& table, const Initializer& init)
      : format_(table.format()),
        seed_(table.spec().seed.value_or(0)),
        rule_(MakeInitRule(init)),
        state_(InitialState(table.spec().optimizer)),
        record_(format_.record_bytes),
        narrow_(RowBytes(DType::kBFloat16, format_.dim)) {}

  struct Differences {
    bool weights;
    bool state;
  };

  Differences Compare(int64_t id, const std::byte* record) {
    const uint64_t key = RowKey(seed_, id);
    const std::array first = {record_.data()};
    const auto differs = [&](size_t begin, size_t end) {
      return memcmp(record + begin, first[0] + begin, end - begin) != 0;
    };
    HostDevice().Initialize(format_, {rule_, {&key, 1}}, state_, first);
    const bool state = differs(format_.weight_bytes, format_.record_bytes);
    if (!differs(0, format_.weight_bytes)) return {false, state};
    // In a copy of a bfloat16 table, they have been rounded twice.
    const std::array narrow = {narrow_.data()};
    HostDevice().Initialize({DType::kBFloat16, format_.dim, narrow_.size(), narrow_.size()},
                            {rule_, {&key, 1}}, {}, narrow);
    const absl::Status fits = ConvertRows(DType::kBFloat16, format_.dtype, format_.dim,
                                          {narrow.data(), 1}, first, {&id, 1});
    return {!fits.ok() || differs(0, format_.weight_bytes), state};
  }

 private:
  const RecordFormat format_;
  const uint64_t seed_;
  const InitRule rule_;
  const StateValues state_;
  std::vector<std::byte> record_;
  std::vector<std::byte> narrow_;
};

}  // namespace

absl::StatusOr<RowTally> TallyRows(Sweep& sweep, const Initializer& init, int64_t step) {
  const RecordFormat& format = sweep.table().format();
  const bool has_state = format.record_bytes > format.weight_bytes;
  RowTally all;
  Mutex mutex;
  EMBANK_RETURN_IF_ERROR(sweep.Run([&] {
    RowTally tally;
    FirstRecords first(sweep.table(), init);
    sweep.Visit([&](const SweptRows& rows) {
      for (size_t i = 0; i < rows.ids.size(); ++i) {
        const auto [weights, state] = first.Compare(rows.ids[i], rows.records[i]);
        tally.changed += weights ? 1 : 0;
        tally.trained += weights && (state || !has_state) ? 1 : 0;
        tally.CountNorm(rows.ids[i],
                        std::sqrt(ExactDot(rows.floats[i], rows.floats[i], format.dim)));
      }
      for (const uint32_t written : rows.steps)
        tally.CountAge(static_cast<int32_t>(static_cast<uint32_t>(step) - written));
    });
    MutexLock lock(mutex);
    all.Add(tally);
  }));
  return all;
}

}  // namespace embank
