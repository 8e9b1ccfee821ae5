#include "server/restart/data_directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/files.h>
#include <spdlog/spdlog.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/wire/convert.h"
#include "common/wire/shipments.h"
#include "server/restart/frame_file.h"
#include "server/restart/saved_shard.h"

namespace embank {
namespace {

constexpr char kRows[] = "rows";
constexpr char kCluster[] = "cluster";

wire::Message Encode(const SavedShard& saved, const std::string& name,
                     const std::optional<SavedCopyState>& copies) {
  v1::SavedShard proto;
  proto.set_instance(saved.instance);
  *proto.mutable_catalog() = wire::ToProto(saved.catalog);
  proto.set_has_pending(saved.has_pending);
  proto.set_moved(saved.moved);
  proto.set_shipments(saved.shipments);
  proto.mutable_partitions()->Add(saved.copies.begin(), saved.copies.end());
  proto.set_name(name);
  if (copies) {
    proto.set_copies(copies->state);
    proto.set_entries(copies->entries.size());
  }
  return wire::Encode(proto);
}

absl::Status ReadHeader(FrameReader& file, google::protobuf::MessageLite& proto) {
  EMBANK_ASSIGN_OR_RETURN(const std::optional<wire::Message> message, file.Next());
  return message ? wire::Decode(*message, proto).status() : absl::DataLossError("it is empty");
}

absl::StatusOr<SavedCopyState> ReadCopyState(FrameReader& file, const v1::SavedShard& proto) {
  SavedCopyState saved{proto.copies()};
  while (saved.entries.size() < proto.entries()) {
    EMBANK_ASSIGN_OR_RETURN(std::optional<wire::Message> entry, file.Next());
    if (!entry) return absl::DataLossError("it lacks an entry");
    saved.entries.push_back(*std::move(entry));
  }
  return saved;
}

absl::StatusOr<std::unique_ptr<Shard>> ReadRows(const io::Path& path, ShardOptions options,
                                                std::optional<SavedCopyState>& copies) {
  EMBANK_ASSIGN_OR_RETURN(FrameReader file, FrameReader::Open(path));
  v1::SavedShard proto;
  EMBANK_RETURN_IF_ERROR(ReadHeader(file, proto));
  EMBANK_ASSIGN_OR_RETURN(Catalog catalog, wire::FromProto(proto.catalog()));
  if (proto.name() != options.cluster_name) {
    return absl::FailedPreconditionError(
        proto.name().empty()
            ? "it was saved by a shard with --replicas 1"
            : "it was saved by a shard with --replicas 2 and --name " + Quote(proto.name()));
  }
  if (catalog.protection.has_value() == proto.name().empty())
    return absl::DataLossError("its state contradicts itself");
  EMBANK_ASSIGN_OR_RETURN(
      std::vector<uint32_t> partitions,
      wire::PartitionsFromProto(proto.partitions(), catalog.layout.PartitionCount()));
  if (catalog.protection) {
    EMBANK_ASSIGN_OR_RETURN(copies, ReadCopyState(file, proto));
  }
  options.instance = proto.instance();
  auto shard = std::make_unique<Shard>(std::move(options));
  std::optional<wire::Message> message;  // The latest shipment points into it.
  EMBANK_RETURN_IF_ERROR(LoadSavedShard(
      {proto.instance(), std::move(catalog), proto.has_pending(), proto.moved(), proto.shipments(),
       std::move(partitions)},
      [&]() -> absl::StatusOr<std::optional<Shipment>> {
        EMBANK_ASSIGN_OR_RETURN(message, file.Next());
        if (!message) return std::nullopt;
        EMBANK_ASSIGN_OR_RETURN(wire::AddressedShipment decoded, wire::DecodeShipment(*message));
        return std::move(decoded.shipment);
      },
      *shard));
  return shard;
}

absl::StatusOr<Layout> ReadLayout(const io::Path& path) {
  EMBANK_ASSIGN_OR_RETURN(FrameReader file, FrameReader::Open(path));
  v1::Layout proto;
  EMBANK_RETURN_IF_ERROR(ReadHeader(file, proto));
  return wire::FromProto(proto);
}

bool Exists(const io::Path& path) { return access(path.c_str(), F_OK) == 0 || errno != ENOENT; }

absl::Status Remove(const io::Path& path) {
  // On a disk that has turned read-only, even removing a file that is not there fails.
  if (!Exists(path)) return absl::OkStatus();
  if (unlink(path.c_str()) != 0) return io::SystemError("remove", path);
  EMBANK_ASSIGN_OR_RETURN(const Descriptor folder,
                          io::Open(io::FolderOf(path), O_RDONLY | O_DIRECTORY));
  return io::Sync(folder, path);
}

void NoteCluster(const io::Path& path, const Layout* layout) {
  const absl::Status status =
      layout == nullptr ? Remove(path) : WriteFrames(path, [&](FrameSink write) {
        return write(wire::Encode(wire::ToProto(*layout)));
      });
  if (!status.ok())
    spdlog::error("the data directory is out of date: {}", std::string(status.message()));
}

absl::Status CannotLoad(const io::Path& path, const absl::Status& cause) {
  const char* advice = absl::IsResourceExhausted(cause)
                           ? "give the shard as much memory as it had"
                           : "to start blank and restore a checkpoint, remove the file";
  return absl::FailedPreconditionError(
      absl::StrCat("cannot load ", Quote(path.native()), ": ", cause.message(), "; ", advice));
}

}  // namespace

absl::StatusOr<DataDirectory> DataDirectory::Open(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::create_directories(path, error))
    std::filesystem::permissions(path, std::filesystem::perms::owner_all, error);
  if (error) return io::SystemError("create", path, error.value());
  EMBANK_ASSIGN_OR_RETURN(Descriptor folder, io::Open(path, O_RDONLY | O_DIRECTORY));
  if (flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return absl::FailedPreconditionError(absl::StrCat(
        "another shard is using ", Quote(path.native()), "; give each a --data-dir of its own"));
  }
  // Only trying tells, and at the stop it would be too late. This also clears a save that was cut.
  const io::Path partial = PartialOf(path / kRows);
  absl::Status writable = io::Open(partial, O_WRONLY | O_CREAT).status();
  if (!writable.ok() && FileErrorNumber(writable) != ENOSPC)
    return writable;  // Loading makes room.
  unlink(partial.c_str());
  return DataDirectory(path, std::move(folder));
}

// With two copies the store says which cluster there is, and a shard that lost its rows is blank.
absl::StatusOr<std::unique_ptr<Shard>> DataDirectory::LoadShard(
    ShardOptions options, std::optional<SavedCopyState>& copies) const {
  const bool has_one_copy = options.cluster_name.empty();
  if (has_one_copy)
    options.on_membership = [path = path_ / kCluster](const Layout* layout) {
      NoteCluster(path, layout);
    };
  if (Exists(path_ / kRows)) {
    auto shard = ReadRows(path_ / kRows, std::move(options), copies);
    return shard.ok() ? std::move(shard) : CannotLoad(path_ / kRows, shard.status());
  }
  if (has_one_copy && Exists(path_ / kCluster)) {
    absl::StatusOr<Layout> layout = ReadLayout(path_ / kCluster);
    if (!layout.ok()) return CannotLoad(path_ / kCluster, layout.status());
    options.lost_layout = *std::move(layout);
    spdlog::error(
        "this shard stopped without saving, and has lost its rows; run `embank restore DIR`, or "
        "empty every shard's --data-dir to begin anew");
  }
  return std::make_unique<Shard>(std::move(options));
}

absl::Status DataDirectory::ForgetRows(const Shard& shard) const {
  if (!Exists(path_ / kRows)) return absl::OkStatus();
  // From now on only that file says that there were rows, and it may be missing or out of date.
  if (const auto holdings = shard.holdings(); holdings && !holdings->catalog.protection)
    NoteCluster(path_ / kCluster, &holdings->catalog.layout);
  return Remove(path_ / kRows);
}

absl::Status DataDirectory::Save(const Shard& shard,
                                 const std::optional<SavedCopyState>& copies) const {
  std::optional<SavedShard> saved = SavedStateOf(shard);
  if (!saved) return absl::OkStatus();
  if (copies) saved->copies = copies->partitions;
  const auto fill = [&](FrameSink write) {
    EMBANK_RETURN_IF_ERROR(write(Encode(*saved, shard.copy_state().name(), copies)));
    for (size_t i = 0; copies && i < copies->entries.size(); ++i)
      EMBANK_RETURN_IF_ERROR(write(copies->entries[i]));
    return SavePartitions(shard, *saved, [&](const Shipment& shipment) {
      return write(wire::EncodeShipment(shipment, saved->instance));
    });
  };
  return WriteFrames(path_ / kRows, fill, copies ? kFormatOfTwoCopies : kFormatOfOneCopy);
}

}  // namespace embank
