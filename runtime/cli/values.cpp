#include "runtime/cli/values.hpp"

#include <cmath>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "messages/ids.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::cli {
namespace {

result<std::pair<std::string, std::string>> source_and_destination(std::string_view text,
                                                                   size_t colon) {
  if (colon == std::string_view::npos || colon == 0 || colon + 1 == text.size()) {
    return fail(code::INVALID, in_quotes(text), " is not SRC:DST");
  }
  return std::pair<std::string, std::string>(text.substr(0, colon), text.substr(colon + 1));
}

}  // namespace

result<std::string> parse_name(std::string_view text, std::string_view what) {
  if (trim(text).empty()) return fail(code::INVALID, what, " is empty");
  return std::string(trim(text));
}

result<std::string> parse_id(std::string_view text, std::string_view what) {
  return lower_case(SPACE_TRY(parse_name(text, what)));
}

bool is_snapshot_id(std::string_view text) {
  return lower_case(trim(text)).starts_with(snapshot_prefix);
}

result<std::string> parse_session_id(std::string_view text) {
  if (!is_snapshot_id(text)) return parse_name(text, "the session's id");
  return fail(code::INVALID, in_quotes(trim(text)),
              " is a snapshot, not a session; 'space branch' makes a session of it");
}

result<std::string> parse_snapshot_id(std::string_view text) {
  if (is_snapshot_id(text)) return parse_id(text, "the snapshot's id");
  return fail(code::INVALID, in_quotes(text),
              " is not a snapshot's id; 'space history' lists them");
}

std::vector<std::string> split_names(const std::vector<std::string>& words) {
  std::vector<std::string> names;
  for (const std::string& word : words) {
    for (const std::string_view name : split(word, " \t\r\n")) names.emplace_back(name);
  }
  return names;
}

result<std::string> parse_secret_name(std::string_view text) {
  if (text.find('=') == std::string_view::npos) return parse_name(text, "the secret's name");
  return fail(code::INVALID,
              "give only the secret's name: 'space secret set' reads its value "
              "from stdin, where other users cannot see it");
}

result<uint64_t> parse_process_id(std::string_view text) {
  if (const auto id = to_number(text)) return *id;
  return fail(code::INVALID, in_quotes(text), " is not a process id; 'space ps' lists them");
}

result<int> parse_signal(std::string_view text) {
  std::string name = lower_case(trim(text));
  if (name.starts_with("sig")) name.erase(0, 3);
  for (int signal = 1; signal < NSIG; ++signal) {
    const char* known = ::sigabbrev_np(signal);
    if (to_number<int>(name) == signal || (known != nullptr && lower_case(known) == name)) {
      return signal;
    }
  }
  return fail(code::INVALID, in_quotes(text), " is not a signal such as TERM or 15");
}

result<uint64_t> parse_size_limit(std::string_view text) {
  const uint64_t size = SPACE_TRY(parse_size(text));
  if (size == 0) return fail(code::INVALID, "the limit must be more than zero");
  return size;
}

result<uint32_t> parse_count_limit(std::string_view text) {
  if (const auto count = to_number<uint32_t>(text); count && *count > 0) return *count;
  return fail(code::INVALID, in_quotes(text), " is not a count such as 100");
}

result<uint32_t> parse_millicpus(std::string_view text) {
  const double millicpus = std::round(to_number<double>(text).value_or(0) * 1000);
  if (millicpus >= 1 && millicpus <= UINT32_MAX) return static_cast<uint32_t>(millicpus);
  return fail(code::INVALID, in_quotes(text), " is not a number of cores such as 2 or 0.5");
}

result<uint64_t> parse_milliseconds(std::string_view text) {
  return SPACE_TRY(parse_duration(text)).count();
}

result<port_pair> parse_ports(std::string_view text) {
  const size_t colon = text.find(':');
  const auto sandbox = to_number<uint16_t>(text.substr(0, colon));
  const auto local = colon == text.npos ? sandbox : to_number<uint16_t>(text.substr(colon + 1));
  if (sandbox.value_or(0) != 0 && local) return port_pair{*sandbox, *local};
  return fail(code::INVALID, in_quotes(text), " is not PORT or PORT:LOCAL, from 1 to 65535");
}

result<pb::Label> parse_label(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos || trim(text.substr(0, equals)).empty()) {
    return fail(code::INVALID, in_quotes(text), " is not KEY=VALUE");
  }
  pb::Label label;
  label.set_key(std::string(trim(text.substr(0, equals))));
  label.set_value(std::string(trim(text.substr(equals + 1))));
  return label;
}

result<std::optional<std::string>> parse_variable(std::string_view text) {
  const size_t equals = text.find('=');
  const std::string name(trim(text.substr(0, equals)));
  if (name.empty()) return fail(code::INVALID, in_quotes(text), " is not NAME=VALUE or NAME");
  if (equals != std::string_view::npos) return concat(name, text.substr(equals));
  const char* value = std::getenv(name.c_str());
  if (value == nullptr) return std::nullopt;
  return concat(name, '=', value);
}

result<copy_paths> parse_copy_in(std::string_view text) {
  const size_t before_absolute = text.rfind(":/");
  const size_t colon = before_absolute != text.npos ? before_absolute : text.rfind(':');
  const auto [host, sandbox] = SPACE_TRY(source_and_destination(text, colon));
  return copy_paths{host, sandbox};
}

result<copy_paths> parse_copy_out(std::string_view text) {
  const auto [sandbox, host] = SPACE_TRY(source_and_destination(text, text.find(':')));
  return copy_paths{host, sandbox};
}

std::optional<session_path> parse_session_path(std::string_view text) {
  const size_t colon = text.find(':');
  if (colon == std::string_view::npos || text.find('/') < colon) return std::nullopt;
  const std::string_view path = text.substr(colon + 1);
  return session_path{std::string(trim(text.substr(0, colon))),
                      std::string(path.empty() ? "." : path)};
}

}  // namespace space::cli
