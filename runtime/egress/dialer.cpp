#include "runtime/egress/dialer.hpp"

#include "runtime/egress/http_streams.hpp"
#include "runtime/os/tcp.hpp"
#include "runtime/os/text.hpp"

namespace space::egress {
namespace {

using namespace std::chrono_literals;

constexpr auto patience = 30s;  // For each step.

result<os::unique_fd> begin_connecting(const address& place, uint16_t port) {
  sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&v4.sin_addr, std::span(place.octets).last(sizeof v4.sin_addr).data(),
              sizeof v4.sin_addr);
  std::memcpy(&v6.sin6_addr, place.octets.data(), sizeof v6.sin6_addr);
  const auto* where =
      place.is_v4() ? reinterpret_cast<sockaddr*>(&v4) : reinterpret_cast<sockaddr*>(&v6);
  os::unique_fd socket = SPACE_FD(
      ::socket(where->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "create a socket");
  os::tune_tcp(socket.get());
  if (::connect(socket.get(), where, place.is_v4() ? sizeof v4 : sizeof v6) != 0 &&
      errno != EINPROGRESS)
    return fail(code::INTERRUPTED, ::strerrordesc_np(errno));
  return socket;
}

/// A resolver that has not answered `asked_for` after it was asked counts as knowing nothing.
task<std::vector<located>> locate(engine& node, lane& home, resolver::asker from,
                                  destination target, std::chrono::seconds asked_for) {
  const auto done = std::make_shared<parking>();
  const auto asked = node.names.ask(from, target.host, home.remote_waker(done));
  const steady_time began = std::chrono::steady_clock::now();
  while (!asked->is_done) {
    const steady_time now = std::chrono::steady_clock::now();
    if (asked->started.load() < now - asked_for)
      co_return fail(code::NOT_FOUND, "the node's resolver does not answer for ", target.host);
    if (now - began > 2 * patience)
      co_return fail(code::LIMIT, "too many slow names are being resolved");
    co_await in_time(home, 500ms, until_happened(*done));
  }
  SPACE_CO_TRY(places, asked->found);
  for (located& each : places) {
    const bool is_clusters =
        node.is_refused(target) || node.is_refused({each.place.text(), target.port});
    each.is_own = each.is_own || is_clusters;
    each.is_reserved = is_clusters || node.is_refused_port(target.port);
  }
  co_return places;
}

task<std::unique_ptr<upstream>> connect_to_any(shard& home, std::vector<located> places,
                                               uint16_t port) {
  constexpr size_t max_attempts = 4;
  constexpr auto patience_with_others_left = 3s;
  places.resize(std::min(places.size(), max_attempts));
  error last{code::NOT_FOUND, "it has no address"};
  for (const located& each : places) {
    auto socket = begin_connecting(each.place, port);
    if (!socket) {
      if (&each == places.data()) last = socket.error();  // Most likely a family with no route.
      continue;
    }
    auto made = std::make_unique<upstream>(home, std::move(*socket));
    made->places = {each};
    made->shown_address = each.place.text();
    const auto limit = &each == &places.back() ? patience : patience_with_others_left;
    const result<> connected = co_await in_time(home, limit, made->line.finish_connecting());
    if (connected) co_return made;
    last = connected.error();
  }
  co_return within(last, "the node cannot connect");
}

task<> open_tunnel(wire& line, const upstream_proxy& proxy, const destination& target) {
  line.write(concat("CONNECT ", target.text(), " HTTP/1.1\r\nHost: ", target.text(), "\r\n",
                    proxy.authorization, "\r\n"));
  SPACE_CO_CHECK(co_await line.flush());
  http_parser answer(http_parser::reads::response_to_head);
  SPACE_CO_TRY(has_answered, co_await read_head(line, answer));
  if (!has_answered) co_return fail(code::INTERRUPTED, "it hung up");
  if (answer.head().status / 100 == 2) co_return {};
  co_return fail(code::DENIED, "it answered ", answer.head().status, ' ',
                 in_quotes(answer.head().reason));
}

task<std::unique_ptr<upstream>> connect_through(engine& node, shard& home,
                                                const destination& target, speaks protocol) {
  const upstream_proxy& proxy = *node.proxy;
  const resolver::asker node_itself;
  SPACE_CO_TRY(places, co_await locate(node, home, node_itself, proxy.place, patience));
  SPACE_CO_TRY(made, co_await connect_to_any(home, places, proxy.place.port));
  // Proxies commonly allow CONNECT only to port 443.
  made->wants_absolute_urls = protocol == speaks::http;
  if (!made->wants_absolute_urls) {
    SPACE_CO_CHECK(co_await in_time(home, patience, open_tunnel(made->line, proxy, target)));
  }
  co_return std::move(made);
}

task<> secure(wire& line, engine& node, shard& home, const destination& target) {
  owned<SSL> session = node.outward.connect(target.host);
  home.offer_session(target, session.get());
  task<> handshake = line.start_tls(std::move(session));
  const result<> secured = co_await in_time(home, patience, std::move(handshake));
  if (secured) co_return {};
  const std::string untrusted = verifier::certificate_problem(line.tls());
  if (untrusted.empty()) co_return within(secured.error(), "TLS from the node failed");
  co_return fail(code::DENIED, "the node does not trust its certificate: ", untrusted);
}

}  // namespace

task<tl::expected<std::unique_ptr<upstream>, refusal>> dial(engine& node, shard& home,
                                                            const passage& way, const grant& by,
                                                            speaks protocol) {
  using outcome = tl::expected<std::unique_ptr<upstream>, refusal>;
  const destination& target = way.target;
  bool is_proxied = node.proxy && node.proxy->serves(target.host);
  if (home.is_fenced()) co_await home.await_lease();
  // Behind a proxy, the node may well have no resolver.
  const auto found = co_await locate(node, home, home.owner, target, is_proxied ? 2s : patience);
  if (!found && !(is_proxied && found.error().code == code::NOT_FOUND))
    co_return failure(found.error());

  std::vector<located> allowed;
  std::optional<refusal> refused;
  for (const located& each : found.value_or(allowed)) {
    const auto objection = way.check(by, each);
    if (!objection) allowed.push_back(each);
    if (!refused) refused = objection;
    if (each.is_own) is_proxied = false;
  }
  // A proxy picks the address itself, so there all must be allowed.
  if (refused && (allowed.empty() || is_proxied)) co_return outcome(tl::unexpect, *refused);

  task<std::unique_ptr<upstream>> connecting = is_proxied
                                                   ? connect_through(node, home, target, protocol)
                                                   : connect_to_any(home, allowed, target.port);
  auto made = co_await connecting;
  if (!made)
    co_return is_proxied ? within(made.error(), "the node's proxy") : failure(made.error());
  if (is_proxied) (*made)->places = allowed;
  if (protocol == speaks::https) {
    SPACE_CO_CHECK(co_await secure((*made)->line, node, home, target));
  }
  co_return outcome(std::move(*made));
}

}  // namespace space::egress
