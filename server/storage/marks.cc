#include "server/storage/marks.h"

namespace embank {

const WriterMarks* Marks::Find(uint64_t writer) const {
  const auto found = by_writer_.find(writer);
  return found == by_writer_.end() ? nullptr : &found->second;
}

WriterMarks& Marks::Of(uint64_t writer, size_t partitions, Reservation& reservation) {
  // The map is about half full.
  constexpr size_t kEntryBytes = 2 * (sizeof(writer) + sizeof(WriterMarks));
  const auto [found, is_new] = by_writer_.try_emplace(writer, partitions);
  if (is_new)
    reservation.ForceGrow(static_cast<int64_t>(kEntryBytes + partitions * sizeof(uint64_t)));
  return found->second;
}

std::vector<Mark> Marks::In(uint32_t partition) const {
  std::vector<Mark> found;
  for (const auto& [writer, marks] : by_writer_) {
    if (marks.Last(partition) == 0) continue;
    found.push_back({writer, marks.Last(partition),
                     marks.removed_.empty() ? 0 : marks.removed_[marks.IndexOf(partition)]});
  }
  return found;
}

}  // namespace embank
