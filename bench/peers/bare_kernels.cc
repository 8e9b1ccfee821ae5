// The CPU kernels over one plain array, for bare_kernels.py.
#include <cstdint>
#include <cstring>
#include <vector>

#include "common/base/pages.h"
#include "common/rows/codec.h"
#include "server/kernels/cpu/kernels.h"

namespace embank {

struct BareTable {
  RecordFormat format;
  Pages pages;
};

namespace {

// For each ID of some bags, its record and its bag's row.
struct Located {
  Located(const BareTable& table, const int64_t* ids, size_t bags, size_t bag_size,
          std::byte* batch)
      : records(bags * bag_size), rows(records.size()) {
    for (size_t bag = 0; bag < bags; ++bag) {
      for (size_t i = bag * bag_size; i < (bag + 1) * bag_size; ++i) {
        records[i] = table.pages.get() + ids[i] * table.format.record_bytes;
        rows[i] = batch + bag * table.format.weight_bytes;
      }
    }
  }

  std::vector<std::byte*> records;
  std::vector<std::byte*> rows;
};

}  // namespace

// It lives as long as the process. Null if it does not fit.
extern "C" BareTable* CreateTable(int64_t rows, int64_t dim) {
  const RecordFormat format = MakeRecordFormat({.rows = rows, .dim = dim});
  absl::StatusOr<Pages> pages = MapPages(rows * format.record_bytes);
  if (!pages.ok()) return nullptr;
  memset(pages->get(), 0, rows * format.record_bytes);
  return new BareTable{format, *std::move(pages)};
}

extern "C" void LookUp(const BareTable* table, const int64_t* ids, int64_t bags, int64_t bag_size,
                       std::byte* out) {
  const Located located(*table, ids, bags, bag_size, out);
  if (bag_size == 1)
    return DecodeRows(DType::kFloat32, table->format.dim, located.records, located.rows);
  memset(out, 0, bags * table->format.weight_bytes);
  cpu::Accumulate(table->format, located.records, {}, located.rows);
}

extern "C" void Update(const BareTable* table, const int64_t* ids, int64_t bags, int64_t bag_size,
                       std::byte* gradients) {
  const Located located(*table, ids, bags, bag_size, gradients);
  cpu::Update(table->format, MakeUpdateRule(Adagrad{}, 0.01, 1), located.records, located.rows, {});
}

}  // namespace embank
