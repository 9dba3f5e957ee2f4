// One repository, through the pull half of the OCI distribution specification. Calls block.
#pragma once

#include <chrono>
#include <set>

#include "runtime/client/template_source_image.hpp"
#include "runtime/registry/challenge.hpp"
#include "runtime/registry/http.hpp"
#include "runtime/registry/login.hpp"

namespace space::registry {

class repository {
 public:
  repository(reference image, notifier notify);

  /// The manifest or index that the reference names, checked against any digest.
  result<std::string> top_document();

  /// One try at a blob or a manifest, from `offset` on if the registry will. Its status is 2xx.
  result<http_response> request_blob(const image_descriptor& blob, uint64_t offset);

  /// Waits if another try is worthwhile, and otherwise fails with `cause`. `failures` counts the
  /// earlier ones in a row.
  result<> wait_to_retry(const error& cause, int failures);

 private:
  void choose_scheme();
  result<std::string> request_top_document();
  result<http_response> get(const std::string& path, const std::string& fields, bool has_digest);
  result<> answer_challenge(const http_response& denial);
  result<std::string> fetch_token(challenge wanted);
  void report_warnings(const http_response& answer);
  failure refusal(http_response& answer);

  reference image_;
  notifier notify_;
  http_client web_;
  std::string authorization_;
  std::optional<login> login_;
  bool has_sought_login_ = false;
  bool has_answered_ = false;
  std::optional<std::chrono::seconds> asked_wait_;
  std::set<std::string, std::less<>> warnings_;
};

}  // namespace space::registry
