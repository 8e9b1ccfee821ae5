#include "server/monitoring/mirror_metrics.h"

#include <prometheus/text_serializer.h>

#include "common/base/text.h"
#include "server/monitoring/readings.h"

namespace embank {

MirrorMetrics::MirrorMetrics(const std::vector<std::string>& tables) {
  for (const std::string& name : tables) tables_[name] = {};
}

void MirrorMetrics::NoteSync(const std::string& table, Deadline began, int64_t rows) {
  MutexLock lock(mutex_);
  Table& own = tables_.at(table);
  own.fresh_at = began;
  own.rows += rows;
  ++own.syncs;
}

void MirrorMetrics::NoteFailure(const std::string& table, bool was_taken_over) {
  MutexLock lock(mutex_);
  ++tables_.at(table).failures;
  tables_.at(table).was_taken_over = was_taken_over;
}

HttpServer::Pages MirrorMetrics::Pages() const {
  return {[this] { return Text(); },
          [] {
            return HttpServer::Probe{true, "ok"};
          },
          [this] { return Readiness(); }};
}

std::string MirrorMetrics::Text() const {
  MutexLock lock(mutex_);
  const std::map<std::string, Table> tables = tables_;
  lock.Unlock();
  std::vector<prometheus::MetricFamily> families;
  Readings out(families);
  const auto each = [&](auto read) {
    for (const auto& [name, table] : tables) out.Add(std::invoke(read, table), {{"table", name}});
  };
  out.Gauge("embank_mirror_lag_seconds", "The copy has all that was written this long ago.");
  each([](const Table& table) {
    return std::chrono::duration<double>(Clock::now() - table.fresh_at).count();
  });
  out.Counter("embank_mirror_syncs_total", "Syncs that were finished.");
  each(&Table::syncs);
  out.Counter("embank_mirror_rows_total", "Rows that they wrote or removed.");
  each(&Table::rows);
  out.Counter("embank_mirror_failures_total", "Syncs that failed.");
  each(&Table::failures);
  out.Gauge("embank_mirror_taken_over", "1 if a newer mirror has the table.");
  each(&Table::was_taken_over);
  return prometheus::TextSerializer().Serialize(families);
}

HttpServer::Probe MirrorMetrics::Readiness() const {
  MutexLock lock(mutex_);
  for (const auto& [name, table] : tables_) {
    if (table.was_taken_over) return {false, "a newer mirror has table " + Quote(name)};
    if (table.syncs == 0) return {false, "table " + Quote(name) + " is not whole yet"};
  }
  return {true, "ready"};
}

}  // namespace embank
