#include "runtime/node/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "runtime/os/text.hpp"

namespace space::log {
namespace {

spdlog::logger& logger() {
  static spdlog::logger shared = [] {
    spdlog::logger made("spaced", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%fZ","level":"%l",%v})",
                     spdlog::pattern_time_type::utc);
    return made;
  }();
  return shared;
}

std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char letter : printable(text)) {
    if (letter == '"' || letter == '\\') json += '\\';
    json += letter;
  }
  return json + '"';
}

void write(spdlog::level::level_enum level, std::string_view message, fields details) {
  if (!logger().should_log(level)) return;
  std::string line = "\"message\":" + json_string(message);
  for (const auto& [name, value] : details) line += concat(",\"", name, "\":", json_string(value));
  logger().log(level, spdlog::string_view_t(line));
}

}  // namespace

result<> set_level(std::string_view level) {
  const auto parsed = spdlog::level::from_str(lower_case(trim(level)));
  if (parsed < spdlog::level::debug || parsed > spdlog::level::err) {
    return fail(code::INVALID, in_quotes(level), " is not debug, info, warning or error");
  }
  logger().set_level(parsed);
  return {};
}

void debug(std::string_view message, fields details) {
  write(spdlog::level::debug, message, details);
}
void info(std::string_view message, fields details) {
  write(spdlog::level::info, message, details);
}
void warning(std::string_view message, fields details) {
  write(spdlog::level::warn, message, details);
}
void error(std::string_view message, fields details) {
  write(spdlog::level::err, message, details);
}

}  // namespace space::log
