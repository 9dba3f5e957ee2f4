#pragma once

#include <atomic>
#include <mutex>

#include "runtime/node/config.hpp"

namespace space::cluster {

/// An S3 bucket. Calls block, and any thread may make them. Each keeps trying through a short
/// outage, and then fails with INTERRUPTED.
class bucket {
 public:
  /// `roots` is the trust store, PEM.
  bucket(const cluster_settings& settings, std::string roots)
      : settings_(settings), roots_(std::move(roots)) {}

  result<> put(const std::string& name, std::string_view contents);
  result<std::string> get(const std::string& name);
  result<bool> has(const std::string& name);
  result<> remove(const std::string& name);

  /// Its host and port.
  static result<endpoint> place_of(const std::string& url);

  std::atomic<bool> is_stopping = false;
  struct {
    std::atomic<uint64_t> sent_bytes, received_bytes, failures;
  } totals{};

 private:
  struct answer {
    long status = 0;
    std::string body;
  };
  using transfer = std::unique_ptr<void, void (*)(void*)>;

  result<answer> ask(std::string_view method, const std::string& name, std::string_view body = "");
  result<answer> ask_once(std::string_view method, const std::string& name, std::string_view body);

  const cluster_settings& settings_;
  const std::string roots_;
  std::mutex mutex_;
  std::vector<transfer> idle_;  // With their open connections.
};

}  // namespace space::cluster
