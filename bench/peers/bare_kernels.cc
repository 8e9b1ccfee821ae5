// The CPU kernels over one plain array, for bare_kernels.py.
#include <cstdint>
#include <cstring>
#include <vector>

#include "common/base/pages.h"
#include "server/kernels/cpu/kernels.h"

namespace embank {

struct BareTable {
  RecordFormat format;
  Pages pages;
  std::vector<std::byte*> records = {};
  std::vector<std::byte*> rows = {};

  void Locate(const int64_t* ids, size_t count, std::byte* batch) {
    records.resize(count);
    rows.resize(count);
    for (size_t i = 0; i < count; ++i) {
      records[i] = pages.get() + ids[i] * format.record_bytes;
      rows[i] = batch + i * format.weight_bytes;
    }
  }
};

// It lives as long as the process. Null if it does not fit.
extern "C" BareTable* CreateTable(int64_t rows, int64_t dim) {
  const RecordFormat format = MakeRecordFormat({.rows = rows, .dim = dim});
  absl::StatusOr<Pages> pages = MapPages(rows * format.record_bytes);
  if (!pages.ok()) return nullptr;
  memset(pages->get(), 0, rows * format.record_bytes);
  return new BareTable{format, *std::move(pages)};
}

extern "C" void LookUp(BareTable* table, const int64_t* ids, int64_t count, std::byte* out) {
  table->Locate(ids, count, out);
  cpu::Gather(table->format, table->records, table->rows);
}

extern "C" void Update(BareTable* table, const int64_t* ids, int64_t count, std::byte* gradients,
                       double lr) {
  table->Locate(ids, count, gradients);
  cpu::Update(table->format, MakeUpdateRule(Adagrad{}, lr, 1), table->records, table->rows, {});
}

}  // namespace embank
