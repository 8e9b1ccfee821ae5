// The `embank` command line: its flags, its help and its exit status.
#include <algorithm>
#include <iostream>
#include <stdexcept>
#include <string>

#include <CLI/CLI.hpp>
#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "cli/commands/commands.h"
#include "cli/main.h"
#include "cli/options/copies.h"
#include "cli/options/serving.h"
#include "cli/options/shared.h"
#include "common/base/text.h"
#include "common/model/declarations.h"

namespace embank::cli {
namespace {

void AddOptimizer(CLI::App& app, std::string& name) {
  app.add_option("--optimizer", name, OptimizerFlagNames() + ";\nfrozen if the dtype needs that")
      ->default_str("adagrad");
}

void AddShardFlags(CLI::App& app, ShardFlags& flags, const std::string& device_help) {
  app.add_option("--memory-limit", flags.memory_limit,
                 "Memory for one shard's tables: 12GB, 12GiB or 80%\n"
                 "(default: what the cgroup, machine or GPU has, less some room)")
      ->type_name("SIZE");
  app.add_option("--device", flags.device, device_help)->type_name("DEVICE")->capture_default_str();
  AddCount(app, "--partitions", flags.partitions,
           "Partitions of a new cluster, a power of two (default: 256)");
  app.add_option("--simd", flags.simd, "Instruction set, such as avx2 (default: the best)");
  AddFile(app, "--token-file", flags.token_file, "Holds the token that every call must bring");
  AddFile(app, "--checkpoint", flags.checkpoint, "Answer lookups from this checkpoint, read-only")
      ->type_name("DIR");
  app.add_option("--dtype", flags.dtype,
                 "Serve the checkpoint's tables frozen, as " + StoredTypeNames())
      ->needs("--checkpoint");
  AddCount(app, "--replicas", flags.replicas, "Copies of each row: with 2, any one shard may fail",
           2);
  app.add_option("--lease", flags.lease,
                 "With two copies, how long a shard may be silent (default: 2s)")
      ->type_name("TIME");
}

CLI::App* AddServe(CLI::App& app, ServeFlags& flags) {
  CLI::App* serve = app.add_subcommand("serve", "Run one shard");
  serve->add_option("--listen", flags.listen, "Port 0 picks a free one")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  serve
      ->add_option("--advertise", flags.advertise,
                   "Where others reach this shard (default: where its first client did)")
      ->type_name("HOST:PORT");
  serve
      ->add_option("--forget-writers-after", flags.forget_writers_after,
                   "Free what is kept of a client that has not written for this long")
      ->type_name("SECONDS")
      ->check(CLI::Range(1, 1'000'000'000))
      ->capture_default_str();
  serve->add_flag("--insecure", flags.insecure,
                  "Allow listening beyond loopback without TLS and a token");
  AddShardFlags(*serve, flags.shard, "Where rows are held: cpu or cuda:N");
  AddFile(*serve, "--data-dir", flags.data_dir,
          "Save the rows here on SIGTERM, and load them at the next start")
      ->type_name("DIR")
      ->excludes("--checkpoint");
  serve
      ->add_option("--cluster", flags.cluster,
                   "All the shards that serve the checkpoint; they then load it without waiting "
                   "for a client")
      ->type_name("HOST:PORT,...")
      ->needs("--checkpoint");
  AddFile(*serve, "--read-token-file", flags.read_token_file,
          "Holds a second token, which allows only lookups");
  AddFile(*serve, "--tls-cert", flags.tls_cert, "This shard's certificate and its chain, as PEM");
  AddFile(*serve, "--tls-key", flags.tls_key, "That certificate's private key");
  AddFile(*serve, "--tls-ca", flags.tls_ca, "Vouches for the other shards (default: --tls-cert)");
  serve
      ->add_option("--metrics-listen", flags.metrics_listen,
                   "Serve /metrics, /healthz and /readyz here, over plain HTTP")
      ->type_name("HOST:PORT");
  AddStoreFlags(*serve, flags.store);
  serve
      ->add_option("--zone", flags.zone,
                   "A row's two copies go to different zones (default: the host's name)")
      ->type_name("NAME");
  serve->add_flag("--quiet", flags.quiet, "Log only errors");
  return serve->footer(
      "Example:\n  embank serve --listen 0.0.0.0:7070 --tls-cert tls.crt --tls-key tls.key "
      "--token-file token");
}

CLI::App* AddLocal(CLI::App& app, LocalFlags& flags) {
  CLI::App* local = app.add_subcommand("local", "Run a cluster on this machine");
  local->allow_extras();  // So that Run can explain them.
  AddCount(*local, "--shards", flags.shards, "How many shards")->required();
  AddShardFlags(*local, flags.shard,
                "cpu or cuda:N, or a list such as cuda:0,cuda:1 to deal the shards over");
  AddCount(*local, "--parent", flags.parent, "The process that starts this one; stop when it ends")
      ->type_name("PID");
  local->add_flag("--json", flags.json, "Print the shards' addresses and process IDs as JSON");
  return local->footer(
      "After `--` comes a command to run with EMBANK_CLUSTER set. The shards stop when it ends,\n"
      "and its exit status is passed on. Without one, they run until Ctrl-C.\n\n"
      "Example:\n  embank local --shards 3 -- ./train --epochs 2");
}

CLI::App* AddStatus(CLI::App& app, StatusFlags& flags) {
  CLI::App* status = app.add_subcommand("status", "Show a cluster's shards and tables");
  AddCluster(*status, flags);
  CLI::Option* wait = status->add_flag(
      "--wait", flags.wait, "Wait for every shard, and fail unless all are usable and protected");
  CLI::Option* watch =
      status->add_flag("--watch", flags.watch, "Keep showing it, until Ctrl-C")->excludes(wait);
  status->add_option("--interval", flags.interval_seconds, "Between looks")
      ->type_name("SECONDS")
      ->capture_default_str()
      ->needs(watch);
  status
      ->add_option("--timeout", flags.timeout_seconds,
                   "How long a shard has to answer (default: 2, or 30 with --wait)")
      ->type_name("SECONDS");
  status->add_flag("--json", flags.json, "Print JSON; with --watch, a line each time");
  return status->footer("Example:\n  embank status --cluster ps0:7070,ps1:7070 --wait");
}

CLI::App* AddShardsCommand(CLI::App& shards, const char* name, const char* job,
                           ShardsFlags& flags) {
  CLI::App* command = shards.add_subcommand(name, job);
  command->add_option("ADDR", flags.addresses, "HOST:PORT")->required()->type_name("");
  AddJobFlags(*command, flags);
  return command->footer(
      absl::StrCat("Training goes on meanwhile. If it is interrupted, run it again.\n\nExample:\n  "
                   "embank shards ",
                   name, " ps2:7070 ps3:7070 --cluster ps0:7070"));
}

CLI::App* AddFileCommand(CLI::App& app, const char* name, const char* job, const char* path,
                         const char* path_help, FileFlags& flags) {
  CLI::App* command = app.add_subcommand(name, job);
  command->add_option(path, flags.path, path_help)
      ->required()
      ->type_name("")
      ->check(LocalPath(kUsePythonForUrls));
  AddJobFlags(*command, flags);
  return command;
}

CLI::App* AddSave(CLI::App& app, SaveFlags& flags) {
  CLI::App* save = AddFileCommand(app, "save", "Write a checkpoint", "DIR",
                                  "Its folder; a checkpoint there is replaced", flags);
  AddRepeated(*save, "--table,--tables", flags.tables, "Save only this one; may be repeated")
      ->type_name("NAME");
  save->add_option("--extra", flags.extra_file, "Keep this file's bytes in the checkpoint")
      ->type_name("FILE")
      ->check(LocalPath());
  AddCount(*save, "--keep-last", flags.keep_last,
           "Then remove all but the newest N checkpoints of these tables\n"
           "that were saved beside it with this flag");
  save->add_flag("--incremental", flags.incremental,
                 "Write only what changed since the last such save beside it");
  return save->footer("Example:\n  embank save checkpoints/step-1000 --keep-last 3");
}

CLI::App* AddRestore(CLI::App& app, RestoreFlags& flags) {
  CLI::App* restore = AddFileCommand(app, "restore", "Load a checkpoint, and heal the cluster",
                                     "DIR", "Its folder", flags);
  restore->add_flag("--latest", flags.latest,
                    "DIR holds checkpoints; take the newest complete one");
  restore->add_option("--extra", flags.extra_file, "Write what was saved with --extra here")
      ->type_name("FILE")
      ->check(LocalPath());
  AddRepeated(*restore, "--tables,--table", flags.tables,
              "Only these: a,b=c restores a, and b under the name c")
      ->type_name("NAME,...");
  restore->add_flag("--weights-only", flags.weights_only,
                    "Start the optimizer's state and the step afresh");
  restore->add_flag("--lost-only", flags.lost_only,
                    "Keep the surviving shards' rows, and fill only the lost partitions");
  return restore->footer(
      "If the cluster has lost rows, the new one is exactly the shards in --cluster.\n"
      "A note names the tables that it drops.\n\n"
      "Example:\n  embank restore checkpoints --latest --cluster ps0:7070,ps1:7070");
}

CLI::App* AddInspect(CLI::App& app, InspectFlags& flags) {
  CLI::App* inspect =
      app.add_subcommand("inspect", "Show a checkpoint's tables, steps, sizes and chain");
  inspect->add_option("DIR", flags.path, "Its folder")
      ->required()
      ->type_name("")
      ->check(LocalPath(kUsePythonForUrls));
  inspect->add_flag("--verify", flags.verify, "Read and check every byte that a restore would");
  inspect->add_flag("--json", flags.json, "Print JSON");
  return inspect->footer(
      "It needs no cluster.\n\nExample:\n  embank inspect checkpoints/step-1000 --verify");
}

void AddVectorFlags(CLI::App& app, VectorFlags& flags, const char* words_help,
                    const char* reserved_help) {
  app.add_option("--table", flags.table, "The table")->required()->type_name("NAME");
  app.add_option("--words", flags.words_file, words_help)->type_name("FILE")->check(LocalPath());
  AddCount(app, "--reserved-rows", flags.reserved_rows, reserved_help, INT64_MAX, 0);
}

CLI::App* AddImport(CLI::App& app, ImportFlags& flags) {
  CLI::App* command = AddFileCommand(
      app, "import", "Make a table from a file of vectors", "FILE",
      ".npy, .safetensors or its index, word2vec, GloVe, .vec, CSV or TSV; it may be gzipped",
      flags);
  AddVectorFlags(*command, flags, "Write the words here, one to a line",
                 "Rows of zeros before the file's");
  command->add_option("--tensor", flags.tensor, "Which of a safetensors file")->type_name("NAME");
  const auto add_answer = [&](const char* name, std::optional<bool>& answer, bool value,
                              const char* help) {
    return command->add_flag_callback(
        name, [&answer, value] { answer = value; }, help);
  };
  add_answer("--no-header", flags.header, false, "The first line of a text file is a row")
      ->excludes(add_answer("--header", flags.header, true, "The first line is a header"));
  add_answer("--no-words", flags.has_words, false, "The first column of a text file is weights")
      ->excludes(add_answer("--has-words", flags.has_words, true, "The first column is words"));
  command->add_flag("--words-are-ids", flags.words_are_ids,
                    "Store each row under its word, which is a whole number");
  command->add_option("--dtype", flags.dtype, StoredTypeNames())->capture_default_str();
  AddOptimizer(*command, flags.optimizer);
  command->add_option("--lr", flags.lr, "Its learning rate");
  command->add_flag("--grow", flags.grow,
                    "Make a table that takes memory only for rows that are written");
  command->add_flag("--replace", flags.replace,
                    "Drop a table of that name, once the new one is whole");
  return command->footer(
      "Example:\n  embank import glove.6B.100d.txt --table words --words words.txt --reserved-rows "
      "2");
}

CLI::App* AddExport(CLI::App& app, ExportFlags& flags) {
  CLI::App* command = AddFileCommand(
      app, "export", "Write a table's vectors to a file", "FILE",
      ".npy, .safetensors, .txt or .vec (word2vec text) or .bin; add .gz to gzip it", flags);
  AddVectorFlags(*command, flags, "Read a word for each row from here, one to a line",
                 "Leave out this many first rows");
  command->add_option(
      "--format", flags.format,
      "npy, safetensors, word2vec, word2vec-binary or glove, whatever the extension");
  command->add_option("--dtype", flags.dtype, StoredTypeNames() + "; .safetensors takes them all")
      ->capture_default_str();
  command->add_flag("--stored-only", flags.stored_only,
                    "Of a table that grows, only the stored rows, with their IDs");
  return command->footer(
      "Example:\n  embank export vectors.txt --table words --words words.txt --reserved-rows 2");
}

CLI::App* AddDevices(CLI::App& app, bool& json) {
  CLI::App* devices = app.add_subcommand("devices", "Show this machine's GPUs and free memory");
  devices->add_flag("--json", json, "Print JSON");
  return devices->footer("It honours CUDA_VISIBLE_DEVICES.\n\nExample:\n  embank devices --json");
}

CLI::App* AddPlan(CLI::App& app, PlanFlags& flags) {
  CLI::App* plan =
      app.add_subcommand("plan", "Work out a table's size, its shards and the largest batch");
  AddCount(*plan, "--rows", flags.rows, "Rows in the table");
  AddCount(*plan, "--dim", flags.dim, "Weights in a row", kMaxDim)->required();
  plan->add_option("--dtype", flags.dtype, StoredTypeNames())->capture_default_str();
  AddOptimizer(*plan, flags.optimizer);
  AddCount(*plan, "--stored-rows", flags.stored_rows,
           "Plan a table that grows, with this many rows written");
  AddCount(*plan, "--max-rows", flags.max_rows, "Plan a table that grows up to this many rows");
  plan->add_option("--shard-memory", flags.shard_memory, "Each shard's --memory-limit")
      ->type_name("SIZE");
  AddCount(*plan, "--partitions", flags.partitions, "Of the cluster");
  AddCount(*plan, "--replicas", flags.replicas, "Copies of each row", 2);
  plan->add_option("--trainer-memory", flags.trainer_memory,
                   "A size, or cuda:N for what is free on that GPU")
      ->type_name("SIZE");
  AddCount(*plan, "--ids-per-sample", flags.ids_per_sample, "Rows that a sample looks up");
  plan->add_option("--model-bytes-per-sample", flags.model_bytes_per_sample,
                   "The rest of the model's activations and their gradients")
      ->type_name("SIZE");
  plan->add_option("--model-bytes", flags.model_bytes,
                   "Its dense weights and their optimizer's state")
      ->type_name("SIZE");
  plan->add_flag("--json", flags.json, "Print JSON");
  return plan->footer(
      "Example:\n  embank plan --rows 200M --dim 64 --shard-memory 24GiB --trainer-memory 16GiB");
}

CLI::App* AddBench(CLI::App& app, BenchFlags& flags) {
  CLI::App* bench = app.add_subcommand("bench", "Time lookups and updates");
  AddCluster(*bench, flags);
  AddCount(*bench, "--shards", flags.shards, "Start this many local shards, in place of --cluster");
  AddCount(*bench, "--rows", flags.rows, "Rows in the table");
  AddCount(*bench, "--dim", flags.dim, "Floats in a row", kMaxDim);
  AddCount(*bench, "--batch", flags.batch, "IDs in a batch", kMaxBatchIds);
  AddCount(*bench, "--steps", flags.steps, "Batches for each figure", kMaxBatchIds);
  bench
      ->add_option("--compute", flags.compute_ms,
                   "Keep a core busy this long in each step, and time overlapped steps too")
      ->type_name("MS")
      ->check(CLI::Range(0.0, 60'000.0).description(""));
  bench->add_option("--transport", flags.transport, "auto takes shared memory where it can")
      ->check(CLI::IsMember({"auto", "tcp", "grpc"}))
      ->capture_default_str();
  bench->add_flag("--json", flags.json, "Print a line of JSON for each figure");
  bench->callback([bench, &flags] {
    if (bench->count("--shards") > 0) flags.cluster.clear();
  });
  return bench->footer(
      "It creates a table of its own, and drops it at the end.\n\n"
      "Example:\n  embank bench --shards 2 --rows 2M --batch 4096");
}

// Later versions of CLI11 would wrap the examples, which could then not be pasted.
void LeaveFootersAlone(auto& formatter) {
  if constexpr (requires { formatter.enable_footer_formatting(false); })
    formatter.enable_footer_formatting(false);
}

absl::StatusOr<int> Run(int argc, char** argv) {
  CLI::App app("Sharded embedding tables", "embank");
  app.set_version_flag("--version", "embank " EMBANK_VERSION);
  app.require_subcommand(0, 1);
  LeaveFootersAlone(*app.get_formatter());
  ServeFlags serve_flags;
  LocalFlags local_flags;
  StatusFlags status_flags;
  ShardsFlags shards_flags;
  ResetFlags reset_flags;
  SaveFlags save_flags;
  RestoreFlags restore_flags;
  InspectFlags inspect_flags;
  ImportFlags import_flags;
  ExportFlags export_flags;
  CopyFlags copy_flags;
  MirrorFlags mirror_flags;
  NearestFlags nearest_flags;
  StatsFlags stats_flags;
  bool devices_json = false;
  PlanFlags plan_flags;
  BenchFlags bench_flags;
  const CLI::App* serve = AddServe(app, serve_flags);
  const CLI::App* local = AddLocal(app, local_flags);
  const CLI::App* status = AddStatus(app, status_flags);
  CLI::App* shards = app.add_subcommand("shards", "Add or remove shards")->require_subcommand(1);
  shards->footer("Example:\n  embank shards add ps2:7070 --cluster ps0:7070");
  const CLI::App* add =
      AddShardsCommand(*shards, "add", "Give blank shards their share of the rows", shards_flags);
  const CLI::App* remove = AddShardsCommand(
      *shards, "remove", "Empty shards, so that they can be stopped", shards_flags);
  const CLI::App* reset = AddReset(app, reset_flags);
  const CLI::App* save = AddSave(app, save_flags);
  const CLI::App* restore = AddRestore(app, restore_flags);
  const CLI::App* inspect = AddInspect(app, inspect_flags);
  const CLI::App* importing = AddImport(app, import_flags);
  const CLI::App* exporting = AddExport(app, export_flags);
  const CLI::App* copy = AddCopy(app, copy_flags);
  const CLI::App* mirror = AddMirror(app, mirror_flags);
  const CLI::App* nearest = AddNearest(app, nearest_flags);
  const CLI::App* stats = AddStats(app, stats_flags);
  const CLI::App* devices = AddDevices(app, devices_json);
  const CLI::App* plan = AddPlan(app, plan_flags);
  const CLI::App* bench = AddBench(app, bench_flags);
  app.footer("Example:\n  embank local --shards 3 -- embank status");

  // The command of `local` is kept from CLI11, which would take brackets and commas in it apart.
  char** const end = argv + argc;
  char** const dashes =
      argc > 1 && std::string(argv[1]) == "local" ? std::find(argv, end, std::string("--")) : end;
  if (dashes != end) local_flags.command.assign(dashes + 1, end);
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kWrongUsage;
  }

  if (*serve) return Serve(serve_flags);
  if (*local && !local->remaining().empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(local->remaining().front()),
                     " is not a flag of `local`; a command to run goes after `--`"));
  }
  if (*local) return Local(local_flags);
  if (*status) return Status(status_flags);
  if (*add) return AddShards(shards_flags);
  if (*remove) return RemoveShards(shards_flags);
  if (*reset) return Reset(reset_flags);
  if (*save) return Save(save_flags);
  if (*restore) return Restore(restore_flags);
  if (*inspect) return Inspect(inspect_flags);
  if (*importing) return Import(import_flags);
  if (*exporting) return Export(export_flags);
  if (*copy) return Copy(copy_flags);
  if (*mirror) return RunMirror(mirror_flags);
  if (*nearest) return Nearest(nearest_flags);
  if (*stats) return PrintStats(stats_flags);
  if (*devices) return Devices(devices_json);
  if (*plan) return PrintPlan(plan_flags);
  if (*bench) return Bench(bench_flags);
  std::cerr << app.help();
  return kWrongUsage;
}

}  // namespace

int Main(int argc, char** argv) try {
  const absl::StatusOr<int> result = Run(argc, argv);
  if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
  if (result.ok()) return *result;
  std::cerr << "embank: " << result.status().message() << '\n';
  return absl::IsInvalidArgument(result.status()) ? kWrongUsage : kFailed;
} catch (const std::exception& error) {
  std::cerr << "embank: " << error.what() << '\n';
  return kFailed;
}

}  // namespace embank::cli
