// The gRPC paths of the calls in proto/embank/v1/shard.proto.
#pragma once

namespace embank::wire {

inline constexpr char kDescribe[] = "/embank.v1.Shard/Describe";
inline constexpr char kLookup[] = "/embank.v1.Shard/Lookup";
inline constexpr char kUpdate[] = "/embank.v1.Shard/Update";
inline constexpr char kAssign[] = "/embank.v1.Shard/Assign";
inline constexpr char kDelete[] = "/embank.v1.Shard/Delete";
inline constexpr char kEvict[] = "/embank.v1.Shard/Evict";
inline constexpr char kScan[] = "/embank.v1.Shard/Scan";
inline constexpr char kNearest[] = "/embank.v1.Shard/Nearest";
inline constexpr char kStats[] = "/embank.v1.Shard/Stats";
inline constexpr char kReadRecords[] = "/embank.v1.Shard/ReadRecords";
inline constexpr char kWriteRecords[] = "/embank.v1.Shard/WriteRecords";
inline constexpr char kMakeRoom[] = "/embank.v1.Shard/MakeRoom";
inline constexpr char kCut[] = "/embank.v1.Shard/Cut";
inline constexpr char kKeepCut[] = "/embank.v1.Shard/KeepCut";
inline constexpr char kStage[] = "/embank.v1.Shard/Stage";
inline constexpr char kReform[] = "/embank.v1.Shard/Reform";
inline constexpr char kCommit[] = "/embank.v1.Shard/Commit";
inline constexpr char kForm[] = "/embank.v1.Shard/Form";
inline constexpr char kCreateTable[] = "/embank.v1.Shard/CreateTable";
inline constexpr char kDropTable[] = "/embank.v1.Shard/DropTable";
inline constexpr char kClaim[] = "/embank.v1.Shard/Claim";
inline constexpr char kSync[] = "/embank.v1.Shard/Sync";
inline constexpr char kRebalance[] = "/embank.v1.Shard/Rebalance";
inline constexpr char kShip[] = "/embank.v1.Shard/Ship";
inline constexpr char kActivate[] = "/embank.v1.Shard/Activate";
inline constexpr char kBeat[] = "/embank.v1.Shard/Beat";
inline constexpr char kReplicate[] = "/embank.v1.Shard/Replicate";
inline constexpr char kUpdateTogether[] = "/embank.v1.Shard/UpdateTogether";
inline constexpr char kJoinGroup[] = "/embank.v1.Shard/JoinGroup";

// The metadata that the same file describes.
inline constexpr char kTokenKey[] = "authorization";
inline constexpr char kTokenPrefix[] = "Bearer ";
inline constexpr char kBytesKey[] = "embank-bytes";
inline constexpr char kBusyKey[] = "embank-busy";

}  // namespace embank::wire
