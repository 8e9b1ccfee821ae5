#include "common/wire/shipments.h"

#include <cstring>

#include "common/base/status_macros.h"
#include "embank/v1/shard.pb.h"

namespace embank::wire {

Message EncodeShipment(const Shipment& shipment, uint64_t instance) {
  v1::ShipRequest header;
  header.set_instance(instance);
  header.set_generation(shipment.generation);
  header.set_move(shipment.move);
  header.set_sequence(shipment.sequence);
  header.set_partition(shipment.partition);
  header.set_completes(shipment.completes);
  header.set_last_entry(shipment.last_entry);
  size_t count = 0;
  size_t bytes = 0;
  for (const Parcel& parcel : shipment.parcels) {
    v1::Parcel& proto = *header.add_parcels();
    proto.set_table_id(parcel.table_id);
    proto.set_opens(parcel.opens);
    proto.set_expected_rows(parcel.expected_rows);
    proto.set_salt(parcel.salt);
    proto.set_id_count(parcel.ids.size());
    proto.set_record_bytes(parcel.record_bytes);
    proto.mutable_removed_ids()->Add(parcel.removed_ids.begin(), parcel.removed_ids.end());
    proto.set_step(parcel.step);
    proto.set_removed_rows(parcel.removed_rows);
    proto.set_forgotten(parcel.forgotten);
    proto.set_all_clients_fenced(!parcel.has_unfenced_clients);
    for (const Mark& mark : parcel.marks) {
      v1::Parcel::Mark& out = *proto.add_marks();
      out.set_writer(mark.writer);
      out.set_sequence(mark.sequence);
      out.set_removed(mark.removed);
      out.set_begun(mark.begun);
    }
    count += parcel.ids.size();
    bytes += parcel.ids.size() * parcel.record_bytes;
  }
  MessageWriter writer;
  ArrayWriter ids = writer.AddArray(Field::kIds, count * sizeof(int64_t));
  ArrayWriter records = writer.AddArray(Field::kValues, bytes);
  for (const Parcel& parcel : shipment.parcels) {
    ids.Append(parcel.ids);
    for (const std::byte* record : parcel.records)
      memcpy(records.Reserve(parcel.record_bytes), record, parcel.record_bytes);
  }
  return std::move(writer).Finish(header);
}

absl::StatusOr<AddressedShipment> DecodeShipment(const Message& message) {
  v1::ShipRequest header;
  EMBANK_ASSIGN_OR_RETURN(Arrays decoded, Decode(message, header));
  const auto arrays = std::make_shared<Arrays>(std::move(decoded));
  Shipment shipment{
      header.generation(), header.move(),      header.sequence(), header.partition(), {},
      header.completes(),  header.last_entry()};
  for (const v1::Parcel& proto : header.parcels()) {
    const size_t count = proto.id_count();
    if (count * sizeof(int64_t) > arrays->ids.remaining() ||
        count * proto.record_bytes() > arrays->values.remaining() ||
        (count > 0 && proto.record_bytes() == 0)) {
      return absl::InvalidArgumentError("a shipment has fewer rows than its parcels call for");
    }
    Parcel& parcel = shipment.parcels.emplace_back(
        Parcel{proto.table_id(), proto.opens(), proto.expected_rows(), proto.salt()});
    parcel.ids = arrays->ids.Read<int64_t>(count);
    if (count > 0) parcel.records = arrays->values.Rows(count, proto.record_bytes());
    parcel.record_bytes = proto.record_bytes();
    parcel.owner = arrays;
    parcel.removed_ids.assign(proto.removed_ids().begin(), proto.removed_ids().end());
    parcel.step = proto.step();
    parcel.removed_rows = proto.removed_rows();
    parcel.forgotten = proto.forgotten();
    parcel.has_unfenced_clients = !proto.all_clients_fenced();
    for (const v1::Parcel::Mark& mark : proto.marks())
      parcel.marks.push_back({mark.writer(), mark.sequence(), mark.removed(), mark.begun()});
  }
  return AddressedShipment{std::move(shipment), header.instance()};
}

}  // namespace embank::wire
