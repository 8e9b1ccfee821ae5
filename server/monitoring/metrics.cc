#include "server/monitoring/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <cstring>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "common/base/exhaustion.h"
#include "common/threads/mutex.h"
#include "server/cluster/shard.h"
#include "server/monitoring/readings.h"

namespace embank {
namespace {

using prometheus::MetricFamily;

void ReadTables(const Holdings* holdings, Readings& out) {
  const auto each = [&](auto read, const Readings::Labels& labels = {}) {
    if (holdings == nullptr) return;
    for (const TableEntry& entry : holdings->catalog.tables) {
      if (entry.staged) continue;  // It may share its name with the table that it replaces.
      Readings::Labels all = labels;
      all.push_back({"table", entry.spec.name});
      out.Add(read(*holdings->tables.at(entry.id), entry), std::move(all));
    }
  };
  using Table = const StoredTable&;
  using Entry = const TableEntry&;
  out.Counter("embank_rows_total", "Rows that were looked up or written.");
  each([](Table table, Entry) { return table.traffic().rows_read.load(); },
       {{"operation", "read"}});
  each([](Table table, Entry) { return table.traffic().rows_written.load(); },
       {{"operation", "written"}});
  out.Counter("embank_skipped_retries_total", "Times that a partition skipped a repeated write.");
  each([](Table table, Entry) { return table.traffic().skipped_retries.load(); });
  out.Counter("embank_removed_rows_total", "Rows that were removed to stay within max_rows.");
  each([](Table table, Entry) { return table.traffic().rows_removed.load(); });
  out.Gauge("embank_table_memory_bytes", "Memory that this shard's share of a table takes.");
  each([](Table table, Entry) { return table.memory_used(); });
  out.Gauge("embank_table_stored_rows", "Rows of a table that this shard stores.");
  each([](Table table, Entry) { return table.stored_rows(); });
  out.Gauge("embank_table_marks", "Writers whose last write to a table this shard remembers.");
  each([](Table table, Entry) { return static_cast<int64_t>(table.marks().size()); });
  out.Gauge("embank_table_mark_bytes", "Memory that those marks take, as part of the table's.");
  each([](Table table, Entry) { return table.marks().bytes(); });
  out.Gauge("embank_table_step", "The highest step of a table that this shard has seen.");
  each([](Table table, Entry entry) { return std::max(table.step(), entry.first_step); });
}

void ReadProtection(const ShardReport& report, Readings& out) {
  out.Gauge("embank_replicas", "Copies of each partition that the cluster wants.")
      .Add(report.protection ? 2 : 1);
  if (!report.protection) return;
  const Protection& protection = *report.protection;
  out.Gauge("embank_store_up", "1 while this shard can use the store.")
      .Add(protection.store_problem.empty() ? 1 : 0);
  if (!report.layout) return;
  out.Gauge("embank_backups", "Partitions of which this shard holds the backup.")
      .Add(protection.BackupsOf(report.layout->IndexOf(report.instance).value_or(0)).size());
  out.Gauge("embank_unprotected_partitions", "Partitions of the cluster that have only one copy.")
      .Add(protection.BackupsOf(Protection::kNoBackup).size());
  out.Gauge("embank_lacks_room", "1 while no shard has room for a copy that is needed.")
      .Add(protection.lacks_room ? 1 : 0);
  out.Counter("embank_failovers_total",
              "Shards of the cluster whose backups have had to take over.")
      .Add(protection.failovers);
}

void ReadShard(const Shard& shard, Readings& out) {
  const ShardReport report = shard.Report(std::nullopt);
  out.Gauge("embank_memory_used_bytes", "Memory that tables take.").Add(report.memory_used);
  out.Gauge("embank_memory_limit_bytes", "Memory that tables may take.").Add(report.memory_limit);
  out.Gauge("embank_waiting_bytes", "Memory for gradients that wait for their group's other ranks.")
      .Add(report.waiting_bytes);
  out.Gauge("embank_snapshot_bytes", "Memory for old rows that saves under way have yet to read.")
      .Add(shard.snapshot_bytes());
  const auto member = report.layout ? report.layout->IndexOf(report.instance) : std::nullopt;
  out.Gauge("embank_partitions", "Partitions that this shard holds.")
      .Add(member && report.layout ? std::ssize(report.layout->PartitionsOf(*member)) : 0);

  const std::shared_ptr<const Holdings> holdings = shard.holdings();
  const MoveCounts& moves = shard.moves();
  out.Gauge("embank_moving", "1 while a partition of the cluster moves.")
      .Add(holdings && holdings->catalog.move ? 1 : 0);
  out.Counter("embank_moves_total", "Moves of a partition that this shard took part in.")
      .Add(moves.sent, {{"result", "sent"}})
      .Add(moves.received, {{"result", "received"}})
      .Add(moves.abandoned, {{"result", "abandoned"}});
  out.Counter("embank_moved_bytes_total", "Bytes of rows sent in moves.").Add(moves.sent_bytes);
  ReadProtection(report, out);
  ReadTables(holdings.get(), out);
}

}  // namespace

class Metrics::Calls {
 public:
  void Count(const EndedCall& call) {
    const Series series = SeriesOf(call);
    series.calls.Increment();
    series.seconds.Observe(std::chrono::duration<double>(Clock::now() - call.began).count());
    series.request_bytes.Increment(static_cast<double>(call.request_bytes));
    series.reply_bytes.Increment(static_cast<double>(call.reply_bytes));
  }

  std::vector<MetricFamily> Collect() const { return registry_.Collect(); }

 private:
  using Counters = prometheus::Family<prometheus::Counter>;

  struct Series {
    prometheus::Counter& calls;
    prometheus::Histogram& seconds;
    prometheus::Counter& request_bytes;
    prometheus::Counter& reply_bytes;
  };

  Counters& NewCounters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry_);
  }

  Series SeriesOf(const EndedCall& call) {
    const std::tuple key(call.path, call.transport, call.code);
    MutexLock lock(mutex_);
    if (const auto found = series_.find(key); found != series_.end()) return found->second;
    const prometheus::Labels labels = {{"method", strrchr(call.path, '/') + 1},
                                       {"transport", call.transport}};
    prometheus::Labels coded = labels;
    coded["code"] = absl::StatusCodeToString(call.code);
    const prometheus::Histogram::BucketBoundaries buckets = {0.0001, 0.00025, 0.0005, 0.001, 0.0025,
                                                             0.005,  0.01,    0.025,  0.05,  0.1,
                                                             0.25,   0.5,     1,      2.5,   10};
    const Series made{calls_.Add(coded), seconds_.Add(labels, buckets), request_bytes_.Add(labels),
                      reply_bytes_.Add(labels)};
    series_.emplace(key, made);
    return made;
  }

  prometheus::Registry registry_;
  Counters& calls_ = NewCounters("embank_calls_total", "Calls that have ended.");
  Counters& request_bytes_ = NewCounters("embank_request_bytes_total", "Bytes of requests.");
  Counters& reply_bytes_ = NewCounters("embank_reply_bytes_total", "Bytes of replies.");
  prometheus::Family<prometheus::Histogram>& seconds_ =
      prometheus::BuildHistogram()
          .Name("embank_call_seconds")
          .Help("The time from a call's arrival to its reply.")
          .Register(registry_);

  Mutex mutex_;
  // By method, transport and code. It spares each call the hashing of its labels.
  std::map<std::tuple<const char*, const char*, absl::StatusCode>, Series> series_
      ABSL_GUARDED_BY(mutex_);
};

Metrics::Metrics(std::string version, std::function<Validity()> certificate)
    : version_(std::move(version)),
      certificate_(std::move(certificate)),
      calls_(std::make_unique<Calls>()) {}

Metrics::~Metrics() = default;

void Metrics::Count(const EndedCall& call) {
  // A shard that is out of memory goes on without the count.
  IgnoringExhaustion([&] { calls_->Count(call); });
}

Phase Metrics::phase() const {
  const Shard* shard = shard_;
  if (stopping_) return Phase::kStopping;
  return shard == nullptr ? Phase::kStarting : shard->phase();
}

absl::Status Metrics::CheckDevice() const {
  const Shard* shard = shard_;
  return shard == nullptr ? absl::OkStatus() : shard->CheckDevice();
}

std::string Metrics::Text() const {
  std::vector<MetricFamily> families = calls_->Collect();
  Readings out(families);
  out.Gauge("embank_build_info", "Always 1.").Add(1, {{"version", version_}});
  out.Gauge("embank_state", "1 for what the shard is doing.");
  const char* const present = NameOf(phase());
  for (const char* name : kPhaseNames) out.Add(name == present ? 1 : 0, {{"state", name}});
  out.Gauge("embank_in_flight_bytes", "Memory that is held for calls.")
      .Add(admission_.in_flight_bytes);
  out.Gauge("embank_waiting_calls", "Calls that wait for memory.").Add(admission_.waiting);
  out.Counter("embank_shed_calls_total", "Calls that were turned away or cut off.")
      .Add(admission_.shed_as_busy, {{"reason", "busy"}})
      .Add(admission_.shed_as_slow, {{"reason", "slow"}});
  if (certificate_) {
    const Validity validity = certificate_();
    out.Gauge("embank_certificate_start_time_seconds", "When the certificate became valid.")
        .Add(validity.from);
    out.Gauge("embank_certificate_expiry_time_seconds", "When it, or one in its chain, expires.")
        .Add(validity.until);
  }
  if (const Shard* shard = shard_) ReadShard(*shard, out);
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace embank
