#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <embank/devices.h>
#include <embank/plan.h>

#include "cli/commands/commands.h"
#include "cli/commands/report.h"
#include "cli/commands/text_table.h"
#include "cli/flags/table_flags.h"
#include "cli/flags/units.h"
#include "common/base/status_macros.h"
#include "server/storage/host_memory.h"

namespace embank::cli {
namespace {

// As for --memory-limit, a percentage is of this machine's memory.
absl::StatusOr<int64_t> SizeOf(const char* flag, const std::string& text) {
  if (text.find_first_not_of("0.") == std::string::npos) return 0;
  EMBANK_ASSIGN_OR_RETURN(const HostMemory memory, ReadHostMemory());
  absl::StatusOr<int64_t> size = ParseSize(text, memory.total);
  EMBANK_RETURN_IF_ERROR(About(flag, size.status()));
  return size;
}

absl::StatusOr<int64_t> TrainerMemory(const std::string& text) {
  if (!absl::StartsWith(text, "cuda")) return SizeOf("--trainer-memory", text);
  EMBANK_ASSIGN_OR_RETURN(const std::optional<int> index, ParseDevice(text));
  const GpuList list = ListGpus();
  for (const Gpu& gpu : list.gpus) {
    if (gpu.device == absl::StrCat("cuda:", index.value_or(0))) return gpu.free;
  }
  return absl::FailedPreconditionError(absl::StrCat("--trainer-memory: there is no ", text,
                                                    " here; give a size, or see `embank devices`"));
}

absl::StatusOr<Plan> MakePlan(const PlanFlags& flags) {
  if (flags.rows == 0 && flags.stored_rows == 0 && flags.max_rows == 0) {
    return absl::InvalidArgumentError(
        "give --rows, or --stored-rows or --max-rows for a table that grows");
  }
  TableSpec spec{.rows = flags.rows == 0 ? kAnyKey : flags.rows,
                 .dim = flags.dim,
                 .grow = flags.stored_rows > 0 || flags.max_rows > 0,
                 .max_rows = flags.max_rows};
  EMBANK_ASSIGN_OR_RETURN(spec.dtype, ParseDType(flags.dtype));
  EMBANK_ASSIGN_OR_RETURN(spec.optimizer, ChooseOptimizer(flags.optimizer, spec.dtype));
  PlanOptions options{.partitions = flags.partitions, .replicas = flags.replicas};
  if (flags.stored_rows > 0) options.stored_rows = flags.stored_rows;
  if (!flags.shard_memory.empty()) {
    EMBANK_ASSIGN_OR_RETURN(options.shard_memory, SizeOf("--shard-memory", flags.shard_memory));
  }
  if (!flags.trainer_memory.empty()) {
    TrainerSpec& trainer =
        options.trainer.emplace(TrainerSpec{.ids_per_sample = flags.ids_per_sample});
    EMBANK_ASSIGN_OR_RETURN(trainer.memory, TrainerMemory(flags.trainer_memory));
    EMBANK_ASSIGN_OR_RETURN(trainer.model_bytes_per_sample,
                            SizeOf("--model-bytes-per-sample", flags.model_bytes_per_sample));
    EMBANK_ASSIGN_OR_RETURN(trainer.model_bytes, SizeOf("--model-bytes", flags.model_bytes));
  } else if (flags.ids_per_sample != 1 || !flags.model_bytes_per_sample.empty() ||
             !flags.model_bytes.empty()) {
    return absl::InvalidArgumentError("planning a batch needs --trainer-memory");
  }
  return PlanTable(spec, options);
}

// A whole number wherever one holds it.
Json ToJson(double bytes) {
  return std::abs(bytes) < 0x1p63 ? Json(static_cast<int64_t>(bytes)) : Json(bytes);
}

void PrintAsJson(const Plan& plan) {
  const auto alternative = [&](const TableSize& size) {
    return Json{{"table_bytes", ToJson(size.table_bytes)},
                {"shards", OrNull(size.shards)},
                {"saved_bytes", ToJson(plan.size.table_bytes - size.table_bytes)}};
  };
  PrintJson({{"table_bytes", ToJson(plan.size.table_bytes)},
             {"shards", OrNull(plan.size.shards)},
             {"shards_with_a_spare", OrNull(plan.size.shards_with_a_spare)},
             {"row_bytes", plan.row_bytes},
             {"bfloat16", alternative(plan.with_bfloat16)},
             {"row_wise_adagrad", alternative(plan.with_row_wise_adagrad)},
             {"bytes_per_sample", OrNull(plan.bytes_per_sample)},
             {"max_batch", OrNull(plan.max_batch)},
             {"notes", plan.notes}});
}

void PrintAsText(const Plan& plan) {
  TextTable table = {{"TABLE", "WITH ITS STATE", "SHARDS", "SAVES"}};
  for (const auto& [name, size] : {std::pair("as given", plan.size),
                                   {"with bfloat16", plan.with_bfloat16},
                                   {"with row-wise Adagrad", plan.with_row_wise_adagrad}}) {
    const double saved = plan.size.table_bytes - size.table_bytes;
    if (table.size() > 1 && saved <= 0) continue;
    table.push_back({name, FormatBytes(size.table_bytes),
                     size.shards ? absl::StrCat(*size.shards) : "-",
                     saved > 0 ? FormatBytes(saved) : "-"});
  }
  Print(table, std::cout);
  if (plan.max_batch && plan.bytes_per_sample) {
    std::cout << "\nThe largest batch is " << Plural(*plan.max_batch, "sample") << ", at "
              << Bytes(*plan.bytes_per_sample) << " each.\n";
  }
  PrintNotes(plan.notes);
}

}  // namespace

absl::StatusOr<int> PrintPlan(const PlanFlags& flags) {
  EMBANK_ASSIGN_OR_RETURN(const Plan plan, MakePlan(flags));
  flags.json ? PrintAsJson(plan) : PrintAsText(plan);
  return kDone;
}

}  // namespace embank::cli
