// Saves and loads tables that are plain maps, as a client would those of a cluster.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "io/checkpoint/reader.h"
#include "io/checkpoint/series.h"
#include "io/checkpoint/writer.h"
#include "tests/support/matchers.h"

namespace embank::test {

using RecordsById = std::map<int64_t, std::string>;
using RecordsByTable = std::map<std::string, RecordsById>;

struct PlainTable {
  // A dense one starts with all its rows.
  explicit PlainTable(const TableSpec& wanted) : spec(Must(ResolveSpec(wanted))) {
    for (int64_t row = 0; !spec.grow && row < spec.rows; ++row) Write(row);
  }

  // No two writes give the same record.
  void Write(int64_t key) {
    std::string record;
    for (++writes; std::ssize(record) < WholeRecordBytes(spec);)
      record += std::to_string(writes) + static_cast<char>('a' + record.size() % 26);
    record.resize(WholeRecordBytes(spec));
    rows[key] = record;
    written.insert(key);
  }

  void Remove(int64_t key) {
    rows.erase(key);
    written.erase(key);
    removed.insert(key);
  }

  TableSpec spec;
  uint64_t id = 1;
  int64_t writes = 0;
  RecordsById rows;
  uint64_t cut = 0;  // That the next two count from.
  std::set<int64_t> written;
  std::set<int64_t> removed;
};

inline RecordsByTable RecordsOf(const std::vector<PlainTable>& tables) {
  RecordsByTable all;
  for (const PlainTable& table : tables) all[table.spec.name] = table.rows;
  return all;
}

struct PlainSave {
  bool incremental = false;
  int64_t keep_last = 0;
  int64_t ranks = 1;
  size_t rows_in_file = 1000;
  std::string extra = "extra";
};

inline absl::Status WritePlainShare(io::CheckpointWriter& writer, const PlainTable& table,
                                    bool delta, int64_t rank, const PlainSave& save) {
  std::vector<int64_t> keys;
  for (const auto& [key, record] : table.rows) {
    if (!delta || table.written.contains(key)) keys.push_back(key);
  }
  int64_t next = std::ssize(keys) * rank / save.ranks;
  const int64_t end = std::ssize(keys) * (rank + 1) / save.ranks;
  std::vector<int64_t> removed;
  if (rank == save.ranks - 1) removed.assign(table.removed.begin(), table.removed.end());
  io::RecordSource source{table.spec, delta, next};
  source.fill = [&](io::RowBlock& block) {
    for (; next < end && block.rows < save.rows_in_file; ++next)
      block.Put(block.rows++, keys[next], io::BytesOf(table.rows.at(keys[next])).data());
    return absl::OkStatus();
  };
  source.removed = [&](std::vector<int64_t>& some) {
    some.swap(removed);
    return absl::OkStatus();
  };
  return writer.WriteTable(source);
}

inline absl::StatusOr<io::Manifest> SavePlain(const io::Folder& folder,
                                              std::vector<PlainTable>& tables,
                                              const PlainSave& save = {}) {
  io::ParentChoice choice{{}, std::vector<uint64_t>(tables.size())};
  if (save.incremental) {
    std::vector<io::TableToSave> wanted;
    for (const PlainTable& table : tables) wanted.push_back({table.spec, table.id});
    EMBANK_ASSIGN_OR_RETURN(
        choice, io::ChooseParent(folder, wanted,
                                 save.keep_last > 0 ? io::Series::kPruned : io::Series::kKept));
  }
  const io::SaveStart start{save.extra, {}, save.keep_last > 0, choice.parent, save.ranks};
  std::vector<std::unique_ptr<io::CheckpointWriter>> writers(save.ranks);
  EMBANK_ASSIGN_OR_RETURN(writers[0], io::CheckpointWriter::Begin(folder, start));
  for (int64_t rank = 1; rank < save.ranks; ++rank) {
    EMBANK_ASSIGN_OR_RETURN(writers[rank],
                            io::CheckpointWriter::Join(folder, writers[0]->ticket(), rank));
  }
  std::vector<io::SavedTable> saved;
  for (size_t i = 0; i < tables.size(); ++i) {
    const PlainTable& table = tables[i];
    const bool delta = choice.since[i] != 0 && choice.since[i] == table.cut;
    for (int64_t rank = 0; rank < save.ranks; ++rank)
      EMBANK_RETURN_IF_ERROR(WritePlainShare(*writers[rank], table, delta, rank, save));
    saved.push_back({table.spec, table.id, table.writes});
    saved.back().cut = save.incremental ? table.cut + 1 : 0;
    saved.back().incremental = delta;
    saved.back().live_rows = std::ssize(table.rows);
  }
  std::vector<std::string> reports(save.ranks);
  for (int64_t rank = 0; rank < save.ranks; ++rank) {
    EMBANK_ASSIGN_OR_RETURN(reports[rank], writers[rank]->Finish());
  }
  EMBANK_ASSIGN_OR_RETURN(io::Manifest manifest, writers[0]->Commit(reports, saved));
  for (size_t i = 0; save.incremental && i < tables.size(); ++i) {
    ++tables[i].cut;
    tables[i].written.clear();
    tables[i].removed.clear();
  }
  if (save.keep_last > 0) EMBANK_RETURN_IF_ERROR(io::Prune(folder, manifest, save.keep_last));
  return manifest;
}

// It also checks that no row comes twice, and that the reader's counts are right.
inline absl::StatusOr<RecordsByTable> LoadPlain(const io::Folder& folder, int64_t shares = 1) {
  EMBANK_ASSIGN_OR_RETURN(const io::CheckpointReader reader, io::CheckpointReader::Open(folder));
  EMBANK_RETURN_IF_ERROR(reader.ReadExtra().status());
  RecordsByTable all;
  for (const io::SavedTable& table : reader.manifest().tables) {
    RecordsById& rows = all[table.spec.name];
    const auto visit = [&](const io::RowBlock& block) {
      for (size_t row = 0; row < block.rows; ++row) {
        std::string record(WholeRecordBytes(table.spec), 0);
        block.Get(row, reinterpret_cast<std::byte*>(record.data()));
        EXPECT_TRUE(rows.emplace(block.Id(row), record).second) << block.Id(row);
      }
      return absl::OkStatus();
    };
    for (int64_t index = 0; index < shares; ++index) {
      const io::FileShare share{index, shares};
      int64_t bytes = 0;
      const auto advance = [&](int64_t more) {
        bytes += more;
        return absl::OkStatus();
      };
      EMBANK_RETURN_IF_ERROR(reader.ForEachBlock(table, share, visit, advance));
      EXPECT_EQ(bytes, reader.BytesToRead(table, share));
    }
    EXPECT_EQ(std::ssize(rows), table.stored_rows());
  }
  return all;
}

}  // namespace embank::test
