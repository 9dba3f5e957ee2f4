#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "messages/launcher.pb.h"
#include "runtime/node/config.hpp"

namespace space {

/// What /metrics shows. Any thread may call, and no call blocks.
class metrics {
 public:
  struct resources {
    pb::Usage of_sandboxes;
    pb::StorageUse storage;
  };

  metrics();
  ~metrics();
  metrics(const metrics&) = delete;
  metrics& operator=(const metrics&) = delete;

  /// `measure` is called for each scrape, on the server's thread.
  result<> serve(const endpoint& where, std::function<resources()> measure);
  bool is_served() const;

  void set_sandboxes(const std::string& state, size_t count);
  void set_snapshots(const std::string& kind, size_t count);
  void count_claim(bool hit);
  void count_kill(const std::string& reason, uint64_t count = 1);
  void count_restart(const std::string& kind);
  void observe(const std::string& operation, std::chrono::duration<double> took);

  /// A figure that its owner keeps anyway. `read` is called for each scrape, on another thread.
  struct figure {
    std::string name;  // A counter if it ends in "_total", else a gauge.
    std::string help;
    std::map<std::string, std::string> labels;
    std::function<uint64_t()> read;
  };
  void show(figure kept);

 private:
  struct families;
  std::unique_ptr<families> families_;
};

}  // namespace space
