#include "runtime/node/metrics.hpp"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

namespace space {
namespace {

using prometheus::BuildCounter;
using prometheus::BuildGauge;
using prometheus::Family;

class measured_resources : public prometheus::Collectable {
 public:
  explicit measured_resources(std::function<metrics::resources()> measure)
      : measure_(std::move(measure)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    const auto [usage, storage] = measure_();
    prometheus::Registry now;
    const auto gauge = [&](const char* name, const char* help) -> auto& {
      return BuildGauge().Name(name).Help(help).Register(now);
    };
    gauge("space_memory_bytes", "Memory that workloads use, without the page cache.")
        .Add({}, static_cast<double>(usage.memory_bytes()));
    gauge("space_processes", "Processes and threads of workloads.").Add({}, usage.processes());
    auto& disk =
        gauge("space_storage_bytes", "The pool: used, free, and reserved on the host's disk.");
    disk.Add({{"kind", "used"}}, static_cast<double>(storage.used_bytes()));
    disk.Add({{"kind", "free"}}, static_cast<double>(storage.free_bytes()));
    disk.Add({{"kind", "reserved"}}, static_cast<double>(storage.reserved_bytes()));
    BuildCounter()
        .Name("space_cpu_seconds_total")
        .Help("CPU time that workloads have used.")
        .Register(now)
        .Add({})
        .Increment(static_cast<double>(usage.cpu_us()) / 1e6);
    return now.Collect();
  }

 private:
  std::function<metrics::resources()> measure_;
};

class kept_figures : public prometheus::Collectable {
 public:
  void add(metrics::figure kept) {
    const std::lock_guard lock(mutex_);
    figures_.push_back(std::move(kept));
  }

  std::vector<prometheus::MetricFamily> Collect() const override {
    const std::lock_guard lock(mutex_);
    prometheus::Registry now;
    for (const auto& [name, help, labels, read] : figures_) {
      const auto value = static_cast<double>(read());
      if (name.ends_with("_total")) {
        BuildCounter().Name(name).Help(help).Register(now).Add(labels).Increment(value);
      } else {
        BuildGauge().Name(name).Help(help).Register(now).Add(labels, value);
      }
    }
    return now.Collect();
  }

 private:
  mutable std::mutex mutex_;
  std::vector<metrics::figure> figures_;
};

}  // namespace

struct metrics::families {
  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();

  Family<prometheus::Counter>& counter(const char* name, const char* help) const {
    return BuildCounter().Name(name).Help(help).Register(*registry);
  }

  Family<prometheus::Gauge>& sandboxes = BuildGauge()
                                             .Name("space_sandboxes")
                                             .Help("Sessions by state, and warm slots.")
                                             .Register(*registry);
  Family<prometheus::Gauge>& snapshots =
      BuildGauge().Name("space_snapshots").Help("Snapshots by kind.").Register(*registry);
  Family<prometheus::Counter>& claims =
      counter("space_pool_claims_total", "New sessions, by whether a warm sandbox was ready.");
  Family<prometheus::Counter>& kills =
      counter("space_kills_total", "Commands and processes killed.");
  Family<prometheus::Counter>& restarts =
      counter("space_actor_restarts_total", "Actors that died and were replaced.");
  Family<prometheus::Histogram>& durations = prometheus::BuildHistogram()
                                                 .Name("space_operation_duration_seconds")
                                                 .Help("From a client's request to its reply.")
                                                 .Register(*registry);
  std::shared_ptr<measured_resources> resources;
  std::shared_ptr<kept_figures> figures = std::make_shared<kept_figures>();
  std::unique_ptr<prometheus::Exposer> server;
};

metrics::metrics() : families_(std::make_unique<families>()) {
  // A counter that starts at zero shows its first increase.
  for (const char* outcome : {"hit", "miss"}) families_->claims.Add({{"result", outcome}});
  for (const char* reason : {"timeout", "user", "out_of_memory"}) count_kill(reason, 0);
}

// Stopping the server would hold up spaced's exit for up to two seconds, so it is only emptied.
metrics::~metrics() {
  if (!families_->server) return;
  families_->server->RemoveCollectable(families_->resources);
  families_->server->RemoveCollectable(families_->registry);
  families_->server->RemoveCollectable(families_->figures);
  [[gnu::used]] static const prometheus::Exposer* left_running;  // So that it is not a leak.
  left_running = families_->server.release();
}

result<> metrics::serve(const endpoint& where, std::function<resources()> measure) {
  const std::string address = concat(where.host, ':', where.port);
  try {
    families_->server = std::make_unique<prometheus::Exposer>(address, 1);
  } catch (const std::exception&) {
    return fail(code::EXISTS, "cannot listen on ", address, " (metrics.listen): is it in use?");
  }
  families_->resources = std::make_shared<measured_resources>(std::move(measure));
  families_->server->RegisterCollectable(families_->registry);
  families_->server->RegisterCollectable(families_->resources);
  families_->server->RegisterCollectable(families_->figures);
  return {};
}

void metrics::show(figure kept) { families_->figures->add(std::move(kept)); }

bool metrics::is_served() const { return families_->server != nullptr; }

void metrics::set_sandboxes(const std::string& state, size_t count) {
  families_->sandboxes.Add({{"state", state}}).Set(static_cast<double>(count));
}

void metrics::set_snapshots(const std::string& kind, size_t count) {
  families_->snapshots.Add({{"kind", kind}}).Set(static_cast<double>(count));
}

void metrics::count_claim(bool hit) {
  families_->claims.Add({{"result", hit ? "hit" : "miss"}}).Increment();
}

void metrics::count_kill(const std::string& reason, uint64_t count) {
  families_->kills.Add({{"reason", reason}}).Increment(static_cast<double>(count));
}

void metrics::count_restart(const std::string& kind) {
  families_->restarts.Add({{"kind", kind}}).Increment();
}

void metrics::observe(const std::string& operation, std::chrono::duration<double> took) {
  static const prometheus::Histogram::BucketBoundaries seconds{
      0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300};
  families_->durations.Add({{"operation", operation}}, seconds).Observe(took.count());
}

}  // namespace space
