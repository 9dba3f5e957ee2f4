#include <algorithm>
#include <array>
#include <thread>

#include "runtime/cli/console.hpp"
#include "runtime/cli/describe.hpp"
#include "runtime/cli/redirect_listener.hpp"
#include "runtime/cli/rule_words.hpp"
#include "runtime/cli/subcommands.hpp"
#include "runtime/cli/values.hpp"
#include "runtime/client/client.hpp"
#include "runtime/os/program.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::cli {
namespace {

bool has_display() {
  return std::ranges::any_of(std::array{"DISPLAY", "WAYLAND_DISPLAY"}, [](const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr && *value != '\0';
  });
}

/// A failure needs no words: the user has the URL.
void open_browser(const std::string& url) {
  // xdg-open would open a file or start a program just as well.
  if (!has_display() || !(url.starts_with("https://") || url.starts_with("http://"))) return;
  // Ctrl-C must not close the user's browser.
  std::ignore =
      os::start_program({"xdg-open", url}, {.errors = os::nowhere, .has_own_session = true});
}

result<pb::Secret> log_in_with_code(client& node, pb::Login state) {
  constexpr uint64_t shortest_wait_ms = 100;
  say(concat("to log in, open ", state.url(), " and enter the code ", state.user_code()));
  pb::FinishLogin finish;
  finish.set_login(state.id());
  while (!state.has_secret()) {
    std::this_thread::sleep_for(
        std::chrono::milliseconds(std::max(state.wait_ms(), shortest_wait_ms)));
    state = SPACE_TRY(node.finish_login(finish));
  }
  return state.secret();
}

result<pb::Secret> log_in_with_browser(client& node, pb::BeginLogin request) {
  tcp::listener local = SPACE_TRY(tcp::listen_on_loopback(0));
  request.set_redirect_uri(concat("http://127.0.0.1:", local.port, "/callback"));
  const pb::Login begun = SPACE_TRY(node.begin_login(request));
  if (!begun.user_code().empty()) return log_in_with_code(node, begun);  // It has only that.
  const expected_redirect expected = SPACE_TRY(expected_redirect::of(begun.url()));
  if (expected.port != local.port || expected.is_ipv6) {
    local = SPACE_TRY(for_option("the provider's redirect_uri",
                                 tcp::listen_on_loopback(expected.port, expected.is_ipv6)));
  }
  say("to log in, open " + begun.url());
  if (!has_display()) say("waiting for a browser on this machine; for one elsewhere, use --device");
  open_browser(begun.url());

  // The node's clock may differ from ours, and it is the node that enforces the limit.
  const std::chrono::milliseconds left(
      std::clamp<int64_t>(begun.expires_unix_ms() - unix_ms_now(), 120'000, 3'600'000));
  pb::Login done;
  SPACE_TRY(await_redirect(local, expected, tcp::deadline::clock::now() + left,
                           [&](const std::string& query) -> result<> {
                             pb::FinishLogin finish;
                             finish.set_login(begun.id());
                             finish.set_redirect_query(query);
                             done = SPACE_TRY(node.finish_login(finish));
                             return {};
                           }));
  return done.secret();
}

}  // namespace

exit_status login_main(const invocation& call) {
  command_line line(call, "[OPTIONS] PROVIDER",
                    "space login google && space run --secret GOOGLE_TOKEN -- ./agent\n"
                    "space login --device --name WIKI --scope read --host wiki.example.com corp");
  std::string provider;
  bool with_code = false;
  std::optional<std::string> name;
  std::vector<std::string> scopes, hosts;
  line.argument("PROVIDER", provider, "The NAME of an [oauth.NAME] table in the node's config");
  line.flag("--device", with_code, "Enter a code in a browser on any machine");
  line.option("--name", "NAME", name, "The secret's name (default: PROVIDER_TOKEN)");
  line.option("--scope", "SCOPE", scopes, "What to ask for (default: as in the config)");
  line.option("--host", "HOST", hosts, "Where the token may be sent (default: as in the config)");
  SPACE_TRY(line.parse());
  pb::BeginLogin request;
  request.set_provider(SPACE_TRY(parse_name(provider, "the provider's name")));
  if (name) request.set_name(SPACE_TRY(parse_name(*name, "--name")));
  for (const std::string& word : scopes) SPACE_TRY(parse_name(word, "--scope"));
  for (const std::string& scope : split_names(scopes)) request.add_scopes(scope);
  for (const std::string& rule : SPACE_TRY(compose_rules(hosts, {}, {}))) request.add_hosts(rule);

  client node = SPACE_TRY(client::connect());
  const pb::Secret secret =
      SPACE_TRY(with_code ? log_in_with_code(node, SPACE_TRY(node.begin_login(request)))
                          : log_in_with_browser(node, request));
  say(concat("logged in; with --secret ", secret.name(), ", a sandbox can send $", secret.name(),
             " as its token to ", joined(secret.hosts(), ", ")));
  return print(printable(secret.name()) + '\n');
}

}  // namespace space::cli
