#include "runtime/backends/docker_engine.hpp"

#include <nlohmann/json.hpp>

#include "runtime/os/text.hpp"

namespace space::docker {
namespace {

using namespace std::chrono_literals;

// Of API 1.x. Before Docker 20.10, the engine's seccomp profile refuses calls that the guest makes;
// and the newest is the oldest that Docker 29 takes.
constexpr int oldest_minor = 41;
constexpr int newest_minor = 44;

int minor_of(const std::string& version) {
  return to_number<int>(version.substr(version.find('.') + 1)).value_or(0);
}

/// A stream of progress reports has its failure in the last.
json parse_answer(std::string_view text) {
  json whole = json::parse(text, nullptr, false);
  if (!whole.is_discarded()) return whole;
  const auto lines = split(text, "\r\n");
  return lines.empty() ? json() : json::parse(lines.back(), nullptr, false);
}

}  // namespace

engine::engine(std::string socket_path, dialer dial, std::function<void()> on_success)
    : socket_path_(std::move(socket_path)),
      dial_(std::move(dial)),
      on_success_(std::move(on_success)) {}

result<json> engine::perform(const http_request& call) {
  const auto answered =
      dial_().and_then([&](const os::unique_fd& socket) { return exchange(socket.get(), call); });
  if (!answered && answered.error().code == code::INTERRUPTED) return failure(answered.error());
  if (!answered && answered.error().system_error == ETIMEDOUT) {
    return failure(
        error{code::UNSUPPORTED,
              concat("the Docker engine at ", socket_path_, " does not answer within ",
                     call.longest_silence.count(), " s; it is stuck, or has too much to do"),
              ETIMEDOUT});
  }
  if (!answered) {
    const std::lock_guard lock(mutex_);
    version_.clear();
    const std::string& said = answered.error().message;
    const std::string cause =
        said.substr(said.find(socket_path_) == std::string::npos ? 0 : said.rfind(": ") + 2);
    return fail(code::UNSUPPORTED, "cannot reach the Docker engine at ", socket_path_, " (", cause,
                answered.error().system_error == EACCES
                    ? "); spaced's user needs access to that socket, as the group docker has"
                    : "); start it, or name its socket in docker.socket of the node's config");
  }
  json answer = parse_answer(answered->body);
  const int status = answered->status;
  std::string late = text_at(answer, "/errorDetail/message");
  if (late.empty()) late = text_at(answer, "/error");  // Its old name.
  if (status < 400 && late.empty()) return answer;
  const std::string said = text_at(answer, "/message") + late;
  return fail(status == 404   ? code::NOT_FOUND
              : status == 409 ? code::WRONG_STATE
                              : code::INTERNAL,
              "the Docker engine: ", printable(trim(said.empty() ? answered->body : said)));
}

result<std::string> engine::introduce(std::chrono::seconds patience) {
  {
    const std::lock_guard lock(mutex_);
    if (!version_.empty()) return name_;
  }
  const http_request call{.method = "GET", .path = "/version", .longest_silence = patience};
  const auto answered = perform(call);
  if (!answered && answered.error().code == code::UNSUPPORTED) return failure(answered.error());
  const json about = answered.value_or(json());
  const std::string newest = text_at(about, "/ApiVersion");
  if (newest.empty()) {
    return fail(code::UNSUPPORTED, "what answers at ", socket_path_,
                " is no Docker engine; name one's socket in docker.socket of the node's config");
  }
  const bool is_podman = text_at(about, "/Components/0/Name").starts_with("Podman");
  const std::string name = printable(
      concat(is_podman ? "Podman " : "Docker ", text_at(about, "/Version"), ", API ", newest));
  if (minor_of(newest) < oldest_minor) {
    return fail(code::UNSUPPORTED, "the engine is too old (", name, "); SPACE needs API 1.",
                oldest_minor, ", so upgrade to Docker 20.10 or Podman 4, or later");
  }
  if (const std::string oldest = text_at(about, "/MinAPIVersion");
      minor_of(oldest) > newest_minor) {
    return fail(code::UNSUPPORTED, "the engine (", name, ") takes no API before ",
                printable(oldest), ", and this spaced knows 1.", newest_minor,
                " at most; upgrade SPACE");
  }
  const std::lock_guard lock(mutex_);
  version_ = concat("/v1.", std::min(minor_of(newest), newest_minor));
  return name_ = name;
}

result<json> engine::perform_versioned(http_request call) {
  SPACE_TRY(introduce());
  {
    const std::lock_guard lock(mutex_);
    call.path.insert(0, version_);
  }
  auto answer = perform(call);
  if (answer && std::string_view(call.method) != "DELETE") on_success_();
  return answer;
}

result<json> engine::get(const std::string& path) {
  return perform_versioned({.method = "GET", .path = path, .longest_silence = 60s});
}

result<json> engine::post(const std::string& path, std::chrono::seconds patience) {
  return perform_versioned({.method = "POST", .path = path, .longest_silence = patience});
}

result<json> engine::post(const std::string& path, const json& body) {
  return perform_versioned(
      {"POST", path, body.dump(-1, ' ', false, json::error_handler_t::replace)});
}

result<> engine::remove(const std::string& path, std::chrono::seconds patience) {
  const auto removed =
      perform_versioned({.method = "DELETE", .path = path, .longest_silence = patience});
  return removed || removed.error().code == code::NOT_FOUND ? result<>() : failure(removed.error());
}

result<> engine::upload(const std::string& path, int tar) {
  return perform_versioned({.method = "POST", .path = path, .input = tar}).map([](const auto&) {});
}

result<> engine::download(const std::string& path, int output) {
  return perform_versioned({.method = "GET", .path = path, .output = output}).map([](const auto&) {
  });
}

std::string text_at(const json& answer, const char* pointer) {
  const json::json_pointer place(pointer);
  return answer.contains(place) && answer[place].is_string() ? answer[place].get<std::string>()
                                                             : "";
}

int64_t number_at(const json& answer, const char* pointer) {
  const json::json_pointer place(pointer);
  if (answer.contains(place) && answer[place].is_boolean())
    return answer[place].get<bool>() ? 1 : 0;
  return answer.contains(place) && answer[place].is_number() ? answer[place].get<int64_t>() : 0;
}

std::string with_label(const std::string& label) {
  return concat("filters=%7B%22label%22:%5B%22", label, "%22%5D%7D");
}

}  // namespace space::docker
