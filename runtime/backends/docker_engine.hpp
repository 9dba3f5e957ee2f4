#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <nlohmann/json_fwd.hpp>

#include "runtime/backends/docker_http.hpp"

namespace space::docker {

using nlohmann::json;

/// The Engine API of Docker, or Podman's likeness of it. Any thread may call, and calls block.
class engine {
 public:
  using dialer = std::function<result<os::unique_fd>()>;

  /// For what a healthy engine does at once.
  static constexpr std::chrono::seconds briefly{20};

  /// `on_success` is called after each `get` and `post` that works.
  engine(std::string socket_path, dialer dial, std::function<void()> on_success);

  /// What the engine does not have is NOT_FOUND, what is in use WRONG_STATE, and an engine that
  /// cannot be used UNSUPPORTED, with ETIMEDOUT if it may still be at work.
  result<json> get(const std::string& path);
  result<json> post(const std::string& path, std::chrono::seconds patience = usual_patience);
  result<json> post(const std::string& path, const json& body);

  /// Succeeds if it is already gone.
  result<> remove(const std::string& path, std::chrono::seconds patience = usual_patience);

  result<> upload(const std::string& path, int tar);
  result<> download(const std::string& path, int output);

  /// Agrees on a version if that is still to be done. Returns such as "Docker 20.10.24, API 1.41".
  result<std::string> introduce(std::chrono::seconds patience = briefly);

 private:
  result<json> perform(const http_request& call);
  result<json> perform_versioned(http_request call);

  const std::string socket_path_;
  const dialer dial_;
  const std::function<void()> on_success_;
  std::mutex mutex_;
  std::string version_;  // Empty until it is agreed, and again once the engine has been away.
  std::string name_;
};

/// Empty or zero where the answer has no such thing.
std::string text_at(const json& answer, const char* pointer);
int64_t number_at(const json& answer, const char* pointer);

/// The query that lists what has this label.
std::string with_label(const std::string& label);

}  // namespace space::docker
