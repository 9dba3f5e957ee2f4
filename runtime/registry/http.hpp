// As much of an HTTP/1.1 client as registries need. Calls block.
// A failure is INTERRUPTED if trying again might cure it.
#pragma once

#include <map>
#include <memory>

#include "runtime/egress/http_parser.hpp"
#include "runtime/registry/url.hpp"

namespace space::registry {

class http_link;

struct http_request {
  url place;
  std::string fields;         // Whole lines.
  std::string authorization;  // It goes to `place`'s origin only.
  std::string form;           // With one, it is a POST.
  bool has_digest = false;    // The caller checks the answer, which may so come without TLS.
};

class http_response {
 public:
  /// Sends the request, and reads the head of the answer.
  static result<http_response> exchange(std::shared_ptr<http_link> link, url place,
                                        std::string_view request, bool is_connect = false);

  int status() const { return parser_->head().status; }
  const url& place() const { return place_; }

  std::vector<std::string_view> headers(std::string_view name) const;

  /// The first such, or nothing.
  std::string_view header(std::string_view name) const;

  /// The body's next bytes, valid until the next call. Empty at the end.
  result<std::string_view> read();

  /// Refuses more than `limit` bytes.
  result<std::string> read_all(size_t limit);

 private:
  std::shared_ptr<http_link> link_;  // Null once all is read.
  std::unique_ptr<egress::http_parser> parser_;
  url place_;
};

/// Keeps a connection to each origin.
class http_client {
 public:
  /// Follows redirects.
  result<http_response> fetch(http_request request);

  /// For the next request there.
  result<> connect(const url& place);

 private:
  result<http_response> send(const http_request& request);

  std::map<std::string, std::shared_ptr<http_link>> links_;
};

}  // namespace space::registry
