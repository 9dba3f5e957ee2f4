#include "runtime/e2b/visit.hpp"

#include <sys/socket.h>

#include "runtime/e2b/code_interpreter.hpp"
#include "runtime/e2b/files.hpp"
#include "runtime/e2b/lifecycle.hpp"
#include "runtime/e2b/ports.hpp"
#include "runtime/e2b/processes.hpp"
#include "runtime/e2b/refusal.hpp"
#include "runtime/e2b/rest_api.hpp"
#include "runtime/e2b/rpc.hpp"
#include "runtime/egress/encodings.hpp"
#include "runtime/os/text.hpp"

namespace space::e2b {
namespace {

constexpr std::chrono::seconds time_for_first_request(10);
constexpr std::chrono::minutes time_between_requests(10);  // Longer than the SDKs keep theirs.

/// Where E2B has its daemon in a sandbox. Here nothing listens on it: we answer in its place.
constexpr uint16_t envd_port = 49983;

/// The SDKs look for these words.
constexpr std::string_view sandbox_not_found = "The sandbox was not found";

struct target {
  std::string sandbox;
  uint16_t port = envd_port;
};

/// Nothing for a request that is not into a sandbox.
result<std::optional<target>> target_of(const exchange& http) {
  const std::string host = lower_case(http.header("Host"));
  const auto words = split(std::string_view(host).substr(0, host.find_first_of(".:")), "-");
  const bool is_by_host = words.size() == 2 && passes::looks_like_id(words[1]);
  const std::string_view sandbox = is_by_host ? words[1] : http.header("E2b-Sandbox-Id");
  const std::string_view port = is_by_host ? words[0] : http.header("E2b-Sandbox-Port");
  if (sandbox.empty() && http.path() != "/files") return std::nullopt;
  const uint16_t number = port.empty() ? envd_port : to_number<uint16_t>(port).value_or(0);
  if (number == 0) return fail(code::INVALID, in_quotes(port), " is no port");
  return target{std::string(sandbox), number};
}

std::string user_in(const exchange& http) {
  constexpr std::string_view basic = "Basic ";
  const std::string_view shown = http.header("Authorization");
  if (!shown.starts_with(basic)) return "";
  const std::string login = egress::from_base64(shown.substr(basic.size())).value_or("");
  return login.substr(0, login.find(':'));
}

class visit {
 public:
  visit(const house& shared, roster::seat& seat, peer client)
      : house_(shared), seat_(seat), client_(std::move(client)) {}

  void run() {
    client_.deadline = std::chrono::steady_clock::now() + time_for_first_request;
    while (serve_next()) {
      seat_.rest();
      client_.deadline = std::chrono::steady_clock::now() + time_between_requests;
    }
    client_.part();
  }

 private:
  /// Whether the connection stays open. That of a stranger does not.
  bool serve_next() {
    exchange http(client_);
    is_rpc_ = false;
    result<> served = http.read_head();
    if (!served && served.error().code == code::INTERRUPTED) return false;
    if (!served && served.error().code == code::LIMIT) served.error().system_error = EMSGSIZE;
    if (served) served = route(http);
    if (!served) std::ignore = refuse(http, served.error());
    key_ = nullptr;
    return http.leaves_connection_open() && seat_.is_at_work();
  }

  result<> refuse(exchange& http, const error& cause) const {
    // The SDKs take a broken response for the end of its sandbox, and ask whether that is so.
    if (http.has_begun() && (!is_rpc_ || cause.message == sandbox_not_found)) return http.flush();
    if (!seat_.is_at_work()) http.close_afterwards();
    if (is_rpc_) return refuse_rpc(http, cause);
    const int status = refusal_for(cause).status;
    json body{{"code", status}, {"message", cause.message}};
    if (const auto inside = target_of(http); inside && *inside && cause.code == code::SANDBOX_LOST)
      body["sandboxId"] = (*inside)->sandbox;
    return http.reply(status, body,
                      cause.code == code::INTERRUPTED ? "" : "Should-Retry: false\r\n");
  }

  /// Visitors of public ports have their own share, so they cannot shut the tenant out.
  result<> admit(result<passes::use> key, bool is_public = false) {
    key_ = SPACE_TRY(std::move(key));
    SPACE_TRY(seat_.work_for(concat(key_->tenant(), is_public ? " ports" : "")));
    client_.deadline.reset();
    if (key_->expires_unix_ms() != 0) {
      client_.deadline = std::chrono::steady_clock::now() +
                         std::chrono::milliseconds(key_->expires_unix_ms() - unix_ms_now());
    }
    if (!node_ || !node_->acts_for(*key_)) node_.emplace(house_.node, *key_, client_);
    return {};
  }

  result<> route(exchange& http) {
    std::optional<target> inside = SPACE_TRY(target_of(http));
    if (!inside) {
      SPACE_TRY(admit(house_.issuer.check_api_key(http.header("X-API-Key"), hang_up_)));
      api_context at{http, *node_, house_.issuer, *key_, house_.domain};
      return serve_api(at);
    }
    result<> served =
        inside->port == envd_port ? serve_envd(http, inside->sandbox) : serve_port(http, *inside);
    if (served || !seat_.is_at_work()) return served;
    // The node says the same of a missing session and a missing process.
    if (served.error().code != code::NOT_FOUND && served.error().code != code::SANDBOX_LOST)
      return served;
    const auto session = inspect(*node_, passes::session_in(inside->sandbox));
    if (session || session.error().code != code::NOT_FOUND) return served;
    return fail(code::SANDBOX_LOST, sandbox_not_found);
  }

  result<passes::use> check_token(const exchange& http, token_kind kind,
                                  const std::string& sandbox) const {
    const char* header = kind == token_kind::access ? "X-Access-Token" : "E2b-Traffic-Access-Token";
    return house_.issuer.check_token(kind, sandbox, http.header(header), hang_up_);
  }

  result<> admit_public(const std::string& sandbox) {
    auto key = house_.issuer.check_id(sandbox, hang_up_);
    if (!key) return fail(code::SANDBOX_LOST, sandbox_not_found);
    return admit(std::move(key), true);
  }

  /// A command would wake a suspended session, so a paused sandbox is told apart first.
  result<> ensure_running(const pb::Session& session, bool may_resume) {
    if (!is_paused(session)) return {};
    const uint64_t seconds = sandbox_options::of(session).resumes_for_seconds;
    if (may_resume && seconds > 0) return resume(*node_, session, true, seconds);
    return fail(code::SANDBOX_LOST, sandbox_not_found, " running: it is paused; connect to it");
  }

  result<> serve_envd(exchange& http, std::string& sandbox) {
    const std::string_view path = http.path();
    is_rpc_ = path.starts_with("/process.") || path.starts_with("/filesystem.");
    const secrets::form query = SPACE_TRY(http.query());
    const std::string file = secrets::field(query, "path");
    const std::string user = is_rpc_ ? user_in(http) : secrets::field(query, "username");
    if (path == "/files" && query.contains("signature")) {
      const signed_link link{concat(file, http.method() == "GET" ? ":read:" : ":write:", user),
                             secrets::field(query, "signature_expiration"), query.at("signature")};
      SPACE_TRY(admit(house_.issuer.check_link(sandbox, link, hang_up_), true));
    } else if (path == "/health" && http.header("X-Access-Token").empty()) {
      SPACE_TRY(admit_public(sandbox));
    } else {
      SPACE_TRY(admit(check_token(http, token_kind::access, sandbox)));
    }
    const pb::Session session = SPACE_TRY(inspect(*node_, passes::session_in(sandbox)));
    SPACE_TRY(ensure_running(session, path != "/health"));
    sandbox_context at{http, *node_, session, user};
    if (path == "/health") return http.reply_with_nothing();
    if (path == "/files") return serve_contents(at, file);
    return path.starts_with("/process.") ? serve_processes(at) : serve_filesystem(at);
  }

  result<> serve_port(exchange& http, const target& inside) {
    const bool is_kernel = inside.port == kernel_port;
    // The SDKs show only the traffic token when they manage contexts, which runs no code.
    const bool is_for_contexts =
        http.path().starts_with("/contexts") && http.header("X-Access-Token").empty();
    const token_kind kind =
        is_kernel && !is_for_contexts ? token_kind::access : token_kind::traffic;
    auto key = check_token(http, kind, inside.sandbox);
    const bool has_token = key.has_value();
    SPACE_TRY(has_token || is_kernel ? admit(std::move(key), !is_kernel)
                                     : admit_public(inside.sandbox));
    const pb::Session session = SPACE_TRY(inspect(*node_, passes::session_in(inside.sandbox)));
    if (!has_token && sandbox_options::of(session).has_private_ports)
      return fail(code::DENIED, "this sandbox's ports need its E2b-Traffic-Access-Token");
    SPACE_TRY(ensure_running(session, true));
    sandbox_context at{http, *node_, session, ""};
    return is_kernel ? serve_code(at) : forward_to_port(at, inside.port);
  }

  const house& house_;
  roster::seat& seat_;
  peer client_;
  std::optional<node_link> node_;
  std::function<void()> hang_up_ = [socket = seat_.socket()] { ::shutdown(socket, SHUT_RDWR); };

  // Of the request that is under way.
  passes::use key_;
  bool is_rpc_ = false;
};

}  // namespace

void serve_connection(const house& shared, roster::seat& seat) {
  if (auto client = peer::open(seat.socket(), shared.tls, shared.stopping))
    visit(shared, seat, std::move(*client)).run();
}

}  // namespace space::e2b
