#include "runtime/backends/docker_engine.hpp"

#include <curl/curl.h>

#include <nlohmann/json.hpp>

#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"

namespace space::docker {
namespace {

using namespace std::chrono_literals;

// Of API 1.x. The oldest is Docker 19.03's, and the newest is the oldest that Docker 29 takes.
constexpr int oldest_minor = 40;
constexpr int newest_minor = 44;
constexpr size_t max_answer_bytes = 64 << 20;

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

struct engine::exchange {
  const char* method;
  std::string path;
  std::string body;
  int input = -1;
  int output = -1;
  std::chrono::seconds patience = 0s;  // Zero is for as long as the engine works on it.

  CURL* transfer = nullptr;
  os::unique_fd socket;
  std::string answer;

  long status() const {
    long number = 0;
    ::curl_easy_getinfo(transfer, CURLINFO_RESPONSE_CODE, &number);
    return number;
  }

  static curl_socket_t give_socket(void* self, curlsocktype /*purpose*/,
                                   curl_sockaddr* /*address*/) {
    return static_cast<exchange*>(self)->socket.release();
  }

  static int is_connected(void* /*self*/, curl_socket_t /*socket*/, curlsocktype /*purpose*/) {
    return CURL_SOCKOPT_ALREADY_CONNECTED;
  }

  static size_t read(char* room, size_t /*one*/, size_t size, void* self) {
    const ssize_t count = ::read(static_cast<exchange*>(self)->input, room, size);
    return count < 0 ? CURL_READFUNC_ABORT : count;
  }

  static size_t write(char* data, size_t /*one*/, size_t size, void* self) {
    auto& call = *static_cast<exchange*>(self);
    if (call.output >= 0 && call.status() == 200)
      return os::write_all(call.output, {data, size}) ? size : 0;
    return call.answer.append(data, size).size() > max_answer_bytes ? 0 : size;
  }
};

engine::engine(std::string socket_path, dialer dial)
    : socket_path_(std::move(socket_path)), dial_(std::move(dial)) {
  ::curl_global_init(CURL_GLOBAL_DEFAULT);
}

result<json> engine::perform(exchange& call) {
  constexpr long silence_seconds = 240;
  const auto unreachable = [this](const std::string& cause) {
    const std::lock_guard lock(mutex_);
    version_.clear();
    return fail(code::UNSUPPORTED, "cannot reach the Docker engine at ", socket_path_, " (", cause,
                "); start it, or name its socket in docker.socket of the node's config");
  };
  auto socket = dial_();
  if (!socket) return unreachable(socket.error().message);
  call.socket = std::move(*socket);

  const std::unique_ptr<CURL, void (*)(CURL*)> transfer(::curl_easy_init(), ::curl_easy_cleanup);
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      ::curl_slist_append(
          ::curl_slist_append(nullptr, "Expect:"),
          call.input >= 0 ? "Content-Type: application/x-tar" : "Content-Type: application/json"),
      ::curl_slist_free_all);
  call.transfer = transfer.get();
  const auto set = [&](CURLoption option, auto value) {
    ::curl_easy_setopt(call.transfer, option, value);
  };
  set(CURLOPT_URL, ("http://docker" + call.path).c_str());
  set(CURLOPT_UNIX_SOCKET_PATH, "dialled");
  set(CURLOPT_OPENSOCKETFUNCTION, exchange::give_socket);
  set(CURLOPT_SOCKOPTFUNCTION, exchange::is_connected);
  set(CURLOPT_READFUNCTION, exchange::read);
  set(CURLOPT_WRITEFUNCTION, exchange::write);
  for (const CURLoption option : {CURLOPT_OPENSOCKETDATA, CURLOPT_READDATA, CURLOPT_WRITEDATA})
    set(option, &call);
  set(CURLOPT_PROXY, "");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TIMEOUT, static_cast<long>(call.patience.count()));
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, silence_seconds);
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_CUSTOMREQUEST, call.method);
  if (call.input >= 0) {
    set(CURLOPT_UPLOAD, 1L);
  } else if (std::string_view(call.method) == "POST") {
    set(CURLOPT_POSTFIELDS, call.body.c_str());
  }
  const CURLcode outcome = ::curl_easy_perform(call.transfer);
  if (outcome == CURLE_WRITE_ERROR || outcome == CURLE_ABORTED_BY_CALLBACK)
    return fail(code::INTERRUPTED, "a stream to or from the Docker engine broke off");
  if (outcome != CURLE_OK) return unreachable(::curl_easy_strerror(outcome));

  json answer = parse_answer(call.answer);
  if (call.status() < 400 && text_at(answer, "/error").empty()) return answer;
  const std::string said = text_at(answer, "/message") + text_at(answer, "/error");
  return fail(call.status() == 404 ? code::NOT_FOUND : code::INTERNAL,
              "the Docker engine: ", printable(trim(said.empty() ? call.answer : said)));
}

result<std::string> engine::introduce(std::chrono::seconds patience) {
  {
    const std::lock_guard lock(mutex_);
    if (!version_.empty()) return name_;
  }
  exchange call{.method = "GET", .path = "/version", .patience = patience};
  const json about = SPACE_TRY(perform(call));
  const std::string newest = text_at(about, "/ApiVersion");
  const bool is_podman = text_at(about, "/Components/0/Name").starts_with("Podman");
  const std::string name = printable(
      concat(is_podman ? "Podman " : "Docker ", text_at(about, "/Version"), ", API ", newest));
  if (minor_of(newest) < oldest_minor) {
    return fail(code::UNSUPPORTED, "the engine is too old (", name, "); SPACE needs API 1.",
                oldest_minor, ", so upgrade to Docker 19.03 or Podman 4, or later");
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

result<json> engine::perform_versioned(exchange call) {
  SPACE_TRY(introduce());
  {
    const std::lock_guard lock(mutex_);
    call.path.insert(0, version_);
  }
  return perform(call);
}

result<json> engine::get(const std::string& path) {
  return perform_versioned({.method = "GET", .path = path, .patience = 60s});
}

result<json> engine::post(const std::string& path) { return perform_versioned({"POST", path}); }

result<json> engine::post(const std::string& path, const json& body) {
  return perform_versioned(
      {"POST", path, body.dump(-1, ' ', false, json::error_handler_t::replace)});
}

result<> engine::remove(const std::string& path) {
  const auto removed = perform_versioned({"DELETE", path});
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
