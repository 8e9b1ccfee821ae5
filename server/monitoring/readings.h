#pragma once

#include <prometheus/metric_family.h>

#include <utility>
#include <vector>

namespace embank {

// Adds the figures that are read at each scrape, so those of a dropped table go with it.
class Readings {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  explicit Readings(std::vector<prometheus::MetricFamily>& families) : families_(families) {}

  Readings& Gauge(const char* name, const char* help) {
    families_.push_back({name, help, prometheus::MetricType::Gauge, {}});
    return *this;
  }
  Readings& Counter(const char* name, const char* help) {
    families_.push_back({name, help, prometheus::MetricType::Counter, {}});
    return *this;
  }
  // To the family that was begun last.
  template <typename Number>
  Readings& Add(const Number& value, Labels labels = {}) {
    prometheus::ClientMetric& metric = families_.back().metric.emplace_back();
    metric.label = std::move(labels);
    metric.gauge.value = metric.counter.value = static_cast<double>(value);
    return *this;
  }

 private:
  std::vector<prometheus::MetricFamily>& families_;
};

}  // namespace embank
