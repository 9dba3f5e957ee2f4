// The words of a command line, as values. Space around a name or a number never matters.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "messages/result.hpp"

namespace space::cli {

/// `what` names it in the error for an empty one.
result<std::string> parse_name(std::string_view text, std::string_view what);

/// Of a session or a snapshot, in lower case.
result<std::string> parse_id(std::string_view text, std::string_view what);

bool is_snapshot_id(std::string_view text);
result<std::string> parse_session_id(std::string_view text);
result<std::string> parse_snapshot_id(std::string_view text);

/// Each word may hold several names, as "$(cat ids)" does.
std::vector<std::string> split_names(const std::vector<std::string>& words);

/// Its error never shows what follows a "=", which would be the value.
result<std::string> parse_secret_name(std::string_view text);

result<uint64_t> parse_process_id(std::string_view text);

/// "15", "TERM", "sigterm".
result<int> parse_signal(std::string_view text);

/// More than zero: zero would mean the node's default.
result<uint64_t> parse_size_limit(std::string_view text);
result<uint32_t> parse_count_limit(std::string_view text);
result<uint32_t> parse_millicpus(std::string_view text);

result<uint64_t> parse_milliseconds(std::string_view text);

struct port_pair {
  uint16_t sandbox = 0;
  uint16_t local = 0;  // Zero is any that is free.
};

/// "PORT" or "PORT:LOCAL".
result<port_pair> parse_ports(std::string_view text);

/// "KEY=VALUE".
result<pb::Label> parse_label(std::string_view text);

/// "NAME=VALUE" as it is. "NAME" takes the host's value, and gives nothing if the host has none.
result<std::optional<std::string>> parse_variable(std::string_view text);

struct copy_paths {
  std::string host;
  std::string sandbox;
};

/// "HOST:SANDBOX" and "SANDBOX:HOST". The host's path may hold colons.
result<copy_paths> parse_copy_in(std::string_view text);
result<copy_paths> parse_copy_out(std::string_view text);

struct session_path {
  std::string session;
  std::string path;
};

/// "ID:PATH". Nothing for a host's path, which has no colon or a slash before it.
std::optional<session_path> parse_session_path(std::string_view text);

/// Puts an option's name before the error of its value.
template <class T>
result<T> for_option(std::string_view name, result<T> value) {
  if (!value) return within(std::move(value.error()), name);
  return value;
}

}  // namespace space::cli
