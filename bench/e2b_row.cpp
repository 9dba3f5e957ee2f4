// What the gateway for E2B's SDKs adds to a command.
#include <poll.h>
#include <sys/socket.h>

#include "bench/report.hpp"
#include "bench/rows.hpp"
#include "runtime/client/tcp.hpp"
#include "runtime/os/files.hpp"

namespace space::bench {
namespace {

/// Returns the response, once it has `ending`. An SDK's own time would hide the server's.
result<std::string> ask_gateway(int socket, std::string_view request, std::string_view headers,
                                std::string_view body, std::string_view ending) {
  const tcp::deadline until = clock::now() + std::chrono::seconds(30);
  SPACE_TRY(os::write_all(socket, concat(request, " HTTP/1.1\r\nHost: localhost\r\n", headers,
                                         "Content-Length: ", body.size(), "\r\n\r\n", body)));
  std::string response;
  while (!response.ends_with(ending)) {
    std::array<char, 4096> room;
    SPACE_TRY(tcp::await(socket, POLLIN, until));
    const ssize_t count = SPACE_SYS(::recv(socket, room.data(), room.size(), 0), "read");
    if (count == 0) return fail(code::PROTOCOL, "the gateway hung up after: ", response);
    response.append(room.data(), count);
  }
  return response;
}

result<std::string> text_member(const std::string& response, std::string_view name) {
  const std::string opening = concat('"', name, "\":\"");
  const size_t found = response.find(opening);
  if (found == std::string::npos) return fail(code::PROTOCOL, "no ", name, " in: ", response);
  const size_t start = found + opening.size();
  return response.substr(start, response.find('"', start) - start);
}

}  // namespace

result<> e2b_row(testbed& bed) {
  using namespace std::chrono_literals;
  const auto node = SPACE_TRY(
      bed.another_node("e2b", "e2b.listen = \"127.0.0.1:7480\"\nmetrics.listen = \"\"\n"));
  client direct = SPACE_TRY(node->connect());
  const std::string session = SPACE_TRY(direct.create({})).id();
  pb::CreateKey wanted;
  wanted.set_may_share_kernel(true);
  const std::string key = concat("X-API-Key: ", SPACE_TRY(direct.create_key(wanted)).key(), "\r\n");

  const os::unique_fd socket = SPACE_TRY(tcp::connect("127.0.0.1", 7480, clock::now() + 10s));
  const std::string made = SPACE_TRY(
      ask_gateway(socket.get(), "POST /v2/sandboxes", key, R"({"templateID":"base"})", "}"));
  const std::string id = SPACE_TRY(text_member(made, "sandboxID"));
  const std::string token = SPACE_TRY(text_member(made, "envdAccessToken"));
  const std::string headers = concat("E2b-Sandbox-Id: ", id, "\r\nX-Access-Token: ", token,
                                     "\r\nContent-Type: application/connect+json\r\n");
  const std::string_view order = R"({"process":{"cmd":"/bin/true"},"stdin":false})";
  const std::string body = concat(std::string(4, '\0'), static_cast<char>(order.size()), order);
  const auto through_gateway = [&]() -> result<> {
    const std::string events = SPACE_TRY(
        ask_gateway(socket.get(), "POST /process.Process/Start", headers, body, "\r\n0\r\n\r\n"));
    if (SPACE_TRY(text_member(events, "status")) == "exit status 0") return {};
    return fail(code::INTERNAL, "the command failed: ", events);
  };
  const auto without_it = [&] { return run_true(direct, session); };
  const std::vector<measurement> times =
      SPACE_TRY(take_turns({{"SPACE", [&] { return time_of(through_gateway); }},
                            {"the C++ client", [&] { return time_of(without_it); }}},
                           {bed.is_short() ? 2 : 8, 40, 1s, 25ms}));
  print_comparison("a command through E2B's API", times[0], times[1], std::nullopt);
  const seconds added = times[0].percentile(50) - times[1].percentile(50);
  print_amount("the gateway's share of that", added.count() * 1000, " ms", at_most(1));

  SPACE_TRY(ask_gateway(socket.get(), "DELETE /sandboxes/" + id, key, "", "\r\n\r\n"));
  return direct.remove(session);
}

}  // namespace space::bench
