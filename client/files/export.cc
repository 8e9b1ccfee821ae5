#include <numeric>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/table.h>

#include "client/connection/connection.h"
#include "client/files/progress_meter.h"
#include "client/files/records.h"
#include "client/read/lookup.h"
#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/model/declarations.h"
#include "io/vectors/matrix_writer.h"

namespace embank {
namespace {

using Write = std::function<absl::Status(io::Vectors&)>;

constexpr int64_t kBatchBytes = int64_t{4} << 20;

int64_t BatchRows(const Table& table) {
  return kBatchBytes / (table.dim() * int64_t{sizeof(float)} + 64);
}

absl::Status WriteStoredRows(const Table& table, const Write& write) {
  for (Scanner scanner = table.Scan(BatchRows(table));;) {
    EMBANK_ASSIGN_OR_RETURN(StoredRows found, scanner.Next());
    if (found.ids.empty()) return absl::OkStatus();
    io::Vectors vectors{std::move(found.rows), {}, std::move(found.ids)};
    EMBANK_RETURN_IF_ERROR(write(vectors));
  }
}

absl::Status WrongWordCount(const Table& table, const ExportOptions& options,
                            const std::string& words) {
  return AboutTable(table.name(), absl::InvalidArgumentError(absl::StrCat(
                                      "there are ", words, " words for ",
                                      Plural(table.rows() - options.reserved_rows, "row"),
                                      "; reserved_rows leaves out the first rows")));
}

absl::Status WriteAllRows(const Table& table, const ExportOptions& options, const Write& write) {
  internal::Connection& connection = *internal::TableAccess::ConnectionOf(table);
  const auto& state = internal::TableAccess::StateOf(table);
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection.RouterOf(*state));
  io::Vectors vectors;
  for (int64_t first = options.reserved_rows; first < table.rows();
       first += std::ssize(vectors.ids)) {
    vectors.ids.resize(std::min(BatchRows(table), table.rows() - first));
    std::iota(vectors.ids.begin(), vectors.ids.end(), first);
    vectors.words.resize(options.next_word ? vectors.ids.size() : 0);
    for (size_t i = 0; i < vectors.words.size(); ++i) {
      EMBANK_ASSIGN_OR_RETURN(std::optional<std::string> word, options.next_word());
      if (!word)
        return WrongWordCount(table, options, absl::StrCat(vectors.ids[i] - options.reserved_rows));
      vectors.words[i] = *std::move(word);
    }
    vectors.values.resize(vectors.ids.size() * table.dim());
    // With the default options, so that a wire_dtype does not round the rows.
    const internal::LookupArguments lookup{{state, vectors.ids}, vectors.values};
    EMBANK_RETURN_IF_ERROR(internal::RunLookups(*router, {&lookup, 1}, {}, {}));
    EMBANK_RETURN_IF_ERROR(write(vectors));
  }
  if (!options.next_word) return absl::OkStatus();
  EMBANK_ASSIGN_OR_RETURN(const std::optional<std::string> extra, options.next_word());
  return extra ? WrongWordCount(table, options, "too many") : absl::OkStatus();
}

absl::Status CheckOptions(const Table& table, const ExportOptions& options, FileFormat format,
                          bool stored_only) {
  if (stored_only && (options.next_word || options.reserved_rows != 0)) {
    return absl::InvalidArgumentError(
        "its stored rows go out under their IDs, so they take no words and no reserved_rows");
  }
  if (!stored_only && (options.reserved_rows < 0 || options.reserved_rows >= table.rows())) {
    return absl::InvalidArgumentError(absl::StrCat(
        "reserved_rows must be from 0 to ", table.rows() - 1, ", not ", options.reserved_rows));
  }
  if (options.next_word && !io::HoldsWords(format))
    return absl::InvalidArgumentError(".npy and .safetensors files have no place for words");
  return absl::OkStatus();
}

}  // namespace

absl::Status Table::Export(const std::filesystem::path& path, const ExportOptions& options) const {
  EMBANK_ASSIGN_OR_RETURN(const FileFormat format,
                          options.format ? *options.format : io::FormatOfPath(path));
  const bool stored_only = rows() == kAnyKey || (options.stored_only && spec().grow);
  EMBANK_RETURN_IF_ERROR(AboutTable(name(), CheckOptions(*this, options, format, stored_only)));
  EMBANK_RETURN_IF_ERROR(connection_->router().status());
  connection_->WaitForBackgroundCalls();
  EMBANK_RETURN_IF_ERROR(Refresh());
  const io::MatrixShape shape{stored_only ? stored_rows() : rows() - options.reserved_rows, dim(),
                              options.next_word != nullptr, stored_only, options.dtype};
  internal::ProgressMeter meter(options.progress,
                                shape.rows * (stored_only && !io::HoldsWords(format) ? 2 : 1));
  return CatchExhaustion("the client", [&] {
    return io::WriteMatrix(options.file_system, path, format, shape, [&](const auto& write) {
      const Write counted = [&](io::Vectors& vectors) {
        if (options.dtype == spec().dtype && Declare(options.dtype).scale_bytes > 0) {
          EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->RouterOf(*state_));
          EMBANK_ASSIGN_OR_RETURN(vectors.stored,
                                  internal::ReadAsStored(*router, *state_, vectors.ids));
        }
        EMBANK_RETURN_IF_ERROR(write(vectors));
        return meter.Advance(std::ssize(vectors.ids));
      };
      return stored_only ? WriteStoredRows(*this, counted) : WriteAllRows(*this, options, counted);
    });
  });
}

}  // namespace embank
