#include "runtime/e2b/ports.hpp"

#include "runtime/e2b/lifecycle.hpp"
#include "runtime/os/text.hpp"

namespace space::e2b {
namespace {

using egress::field;
using egress::http_parser;

std::string host_for(const sandbox_context& at, uint16_t port) {
  constexpr std::string_view variable = "${PORT}";
  std::string host = sandbox_options::of(at.session).masked_host;
  if (host.empty()) return std::string(at.http.header("Host"));
  const size_t place = host.find(variable);
  return place == std::string::npos ? host : host.replace(place, variable.size(), concat(port));
}

/// Those that are meant for us stay here.
bool is_passed_in(const exchange& http, const egress::header& header) {
  const std::string name = lower_case(header.name);
  const bool is_our_token = name == "x-access-token" && !http.header("E2b-Sandbox-Id").empty();
  return header.kind != field::host && header.kind != field::connection && name != "expect" &&
         (header.kind != field::upgrade || http.head().upgrades) && !name.starts_with("e2b-") &&
         !is_our_token;
}

std::string inward_head(const sandbox_context& at, uint16_t port) {
  const egress::message_head& head = at.http.head();
  std::string text =
      concat(head.method, ' ', head.target, " HTTP/1.1\r\nHost: ", host_for(at, port), "\r\n");
  for (const egress::header& each : head.headers) {
    if (is_passed_in(at.http, each)) text += concat(each.name, ": ", each.value, "\r\n");
  }
  return concat(text, "Connection: ", head.upgrades ? "Upgrade" : "close", "\r\n\r\n");
}

/// The response is parsed and written anew, so that the server cannot answer the client's next
/// request, which may be for another sandbox. guest/port_relay.hpp is the other half.
class port_call {
 public:
  port_call(sandbox_context& at, uint16_t port, command relay, std::string_view body)
      : at_(at), http_(at.http), port_(port), relay_(std::move(relay)) {
    inward_ = inward_head(at, port) + framed(body);
    unsent_ = inward_;
    await_response();
  }

  result<> run() {
    for (;;) {
      SPACE_TRY(pass_output());
      const bool has_closed = remarks_ == concat(received_bytes_, '\n');
      if (http_.has_begun() && !is_tunnel_ &&
          (response_->is_done() || (has_closed && response_->head().ends_with_connection)))
        return http_.end();
      SPACE_TRY(http_.flush());
      if (has_closed || relay_.reply()) return why_it_ended();
      const bool wants_input = SPACE_TRY(pass_input());
      SPACE_TRY(at_.node.wait({&relay_}, wants_input ? POLLIN : POLLRDHUP));
    }
  }

 private:
  void await_response() {
    using enum http_parser::reads;
    response_ =
        std::make_unique<http_parser>(http_.method() == "HEAD" ? response_to_head : response);
  }

  std::string framed(std::string_view piece) const {
    if (!http_.head().is_chunked) return std::string(piece);
    return concat(piece.empty() ? "" : as_chunk(piece), http_.has_body_left() ? "" : as_chunk(""));
  }

  /// True if it could pass on more than the client has sent.
  result<bool> pass_input() {
    for (;;) {
      relay_.offer_input(unsent_);
      if (!unsent_.empty() || (!is_tunnel_ && !http_.has_body_left())) return false;
      if (!is_tunnel_) {
        inward_ = framed(SPACE_TRY(http_.body_now()));
        if (inward_.empty() && http_.has_body_left()) return true;
      } else if (!http_.client.unread.empty() || SPACE_TRY(http_.client.receive())) {
        inward_ = std::exchange(http_.client.unread, {});
      } else {
        return true;
      }
      unsent_ = inward_;
    }
  }

  result<> pass_output() {
    constexpr size_t max_remark_bytes = 1024;
    while (const auto chunk = relay_.take_output()) {
      if (chunk->channel == channel::errors) {
        remarks_ += chunk->data.view().substr(0, max_remark_bytes - remarks_.size());
        continue;
      }
      received_bytes_ += chunk->data.size();
      std::string_view rest = outward_.append(chunk->data.view());
      const result<> passed = pass_response(rest);
      if (!passed)
        return fail(code::SANDBOX_LOST, "port ", port_,
                    " did not answer in HTTP: ", passed.error().message);
      outward_.erase(0, outward_.size() - rest.size());
    }
    return {};
  }

  result<> pass_response(std::string_view& input) {
    while (!http_.has_begun()) {
      if (!SPACE_TRY(response_->read_head(input))) return {};
      SPACE_TRY(pass_head());
    }
    if (is_tunnel_) return http_.client.send(std::exchange(input, {}));
    for (std::string_view piece; !(piece = SPACE_TRY(response_->read_body(input))).empty();)
      http_.write(piece);
    return {};
  }

  result<> pass_head() {
    const egress::message_head& head = response_->head();
    std::string headers;
    for (const egress::header& each : head.headers) {
      if (each.kind != field::connection && each.kind != field::transfer_encoding)
        headers += concat(each.name, ": ", each.value, "\r\n");
    }
    if (head.status == 101) {
      if (!http_.head().upgrades) return fail(code::PROTOCOL, "an upgrade that nobody asked for");
      is_tunnel_ = true;
      return http_.switch_protocols(headers);
    }
    if (head.status < 200) {
      await_response();
    } else {
      const bool has_length = !head.is_chunked && !head.ends_with_connection;
      http_.begin(head.status, headers, has_length || response_->is_done());
    }
    return {};
  }

  result<> why_it_ended() const {
    if (relay_.reply() && relay_.reply()->exit().status() == 1 && received_bytes_ == 0) {
      return failure(error{code::SANDBOX_LOST,
                           concat("The sandbox is running but port is not open: ", port_),
                           ECONNREFUSED});
    }
    return fail(code::SANDBOX_LOST, "port ", port_,
                " closed the connection before it had answered");
  }

  sandbox_context& at_;
  exchange& http_;
  uint16_t port_;
  command relay_;
  std::string inward_;
  std::string_view unsent_;  // Of `inward_`.
  std::string outward_;
  std::unique_ptr<http_parser> response_;
  uint64_t received_bytes_ = 0;
  std::string remarks_;
  bool is_tunnel_ = false;
};

}  // namespace

result<> forward_to_port(sandbox_context& at, uint16_t port, std::string_view body) {
  pb::Exec request;
  request.mutable_transfer()->set_direction(pb::Transfer::CONNECT);
  request.mutable_transfer()->add_arguments("port");
  request.mutable_transfer()->add_arguments(concat(port));
  command relay = SPACE_TRY(at.node.exec(at.session.id(), std::move(request)));
  return port_call(at, port, std::move(relay), body).run();
}

}  // namespace space::e2b
