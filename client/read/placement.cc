#include "client/read/placement.h"

#include <algorithm>
#include <map>
#include <utility>

#include "common/base/portable.h"

namespace embank::internal {

Placement::Placement(const std::shared_ptr<wire::OutputFile>& file,
                     std::span<const LookupArguments> all,
                     std::span<const std::unique_ptr<TableLookup>> lookups)
    : lookups_(lookups) {
  if (!file) return;
  std::vector<std::optional<wire::OutputFile::Place>> places;
  std::map<size_t, size_t> filled;  // Bytes, by loan.
  for (const auto& [target, out] : all) {
    const auto& place =
        places.emplace_back(out.empty() ? std::nullopt : file->Find(std::as_bytes(out)));
    if (place) filled[place->loan] += target.rows() * target.table->row_bytes();
  }
  offsets_.resize(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    const auto& place = places[i];
    if (!place || filled[place->loan] != place->loan_bytes || lookups[i]->has_bags()) continue;
    offsets_[i] = place->offset;
    file_ = file;
  }
}

bool Placement::Write(const ShardRequest& request, wire::MessageWriter& writer) const {
  if (std::ranges::none_of(request.parts,
                           [&](const ShardRequest::Part& part) { return Has(part.plan); }))
    return false;
  size_t count = 0;
  for (const ShardRequest::Part& part : request.parts) count += part.share->rows().size();
  wire::ArrayWriter array = writer.AddArray(wire::Field::kPlaces, count * sizeof(uint32_t));
  for (const ShardRequest::Part& part : request.parts) {
    const std::span<const uint32_t> rows = part.share->rows();
    std::byte* const places = array.Reserve(rows.size_bytes());
    const std::optional<size_t> offset = offsets_[part.plan];
    const TableLookup& lookup = *lookups_[part.plan];
    for (size_t i = 0; i < rows.size(); ++i) {
      Store(places, i,
            offset ? static_cast<uint32_t>(*offset / sizeof(float) + lookup.PlaceOf(rows[i]))
                   : wire::kNoPlace);
    }
  }
  return true;
}

void Placement::Disown() const {
  for (const std::optional<size_t>& offset : offsets_) {
    if (offset) file_->Disown(*offset);
  }
}

}  // namespace embank::internal
