#include "runtime/backends/docker_http.hpp"

#include <sys/socket.h>

#include <array>
#include <charconv>

#include "runtime/egress/http_parser.hpp"
#include "runtime/os/files.hpp"

namespace space::docker {
namespace {

constexpr size_t block_bytes = 256 << 10;
constexpr size_t max_answer_bytes = 64 << 20;
constexpr const char* broke_off = "a stream to or from the Docker engine broke off";

result<> engine_failure(const char* otherwise) {
  if (errno == EAGAIN) return failure(error{code::UNSUPPORTED, "it does not answer", ETIMEDOUT});
  return fail(code::UNSUPPORTED, otherwise);
}

result<> send_all(int socket, std::string_view data) {
  while (!data.empty()) {
    const ssize_t count = ::send(socket, data.data(), data.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return engine_failure("it hung up");
    data.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return {};
}

result<> send_request(int socket, const http_request& request) {
  const std::string head = concat(request.method, ' ', request.path,
                                  " HTTP/1.1\r\nHost: docker\r\nConnection: close\r\n");
  if (request.input < 0) {
    return send_all(socket, concat(head, "Content-Type: application/json\r\nContent-Length: ",
                                   request.json_body.size(), "\r\n\r\n", request.json_body));
  }
  SPACE_TRY(send_all(
      socket, head + "Content-Type: application/x-tar\r\nTransfer-Encoding: chunked\r\n\r\n"));
  std::string block(block_bytes, '\0');
  for (ssize_t count = -1; count != 0;) {
    count = ::read(request.input, block.data(), block.size());
    if (count < 0) return fail(code::INTERRUPTED, broke_off);
    std::array<char, 2 * sizeof count> digits{};
    const std::string_view size(digits.data(),
                                std::to_chars(digits.begin(), digits.end(), count, 16).ptr);
    SPACE_TRY(
        send_all(socket, concat(size, "\r\n", std::string_view(block.data(), count), "\r\n")));
  }
  return {};
}

/// False at the end.
result<bool> receive_more(int socket, std::string& arrived) {
  const size_t known = arrived.size();
  arrived.resize(known + block_bytes);
  ssize_t count = -1;
  while ((count = ::recv(socket, &arrived[known], block_bytes, 0)) < 0) {
    if (errno != EINTR) SPACE_TRY(engine_failure("it hung up"));
  }
  arrived.resize(known + count);
  return count > 0;
}

result<http_answer> receive_answer(int socket, int output) {
  egress::http_parser parser(egress::http_parser::reads::response);
  http_answer answer;
  std::string arrived;
  while (SPACE_TRY(receive_more(socket, arrived))) {
    std::string_view rest = arrived;
    if (answer.status == 0 && SPACE_TRY(parser.read_head(rest)))
      answer.status = parser.head().status;
    while (answer.status != 0 && !parser.is_done()) {
      const std::string_view piece = SPACE_TRY(parser.read_body(rest));
      if (piece.empty()) break;
      if (output < 0 || answer.status != 200) {
        answer.body += piece;
      } else if (!os::write_all(output, piece)) {
        return fail(code::INTERRUPTED, broke_off);
      }
    }
    if (answer.status != 0 && parser.is_done()) return answer;
    if (answer.body.size() > max_answer_bytes) return fail(code::LIMIT, "its answer is too long");
    arrived.erase(0, arrived.size() - rest.size());
  }
  if (answer.status != 0 && parser.head().ends_with_connection) return answer;
  return fail(code::UNSUPPORTED, "it hung up");
}

}  // namespace

result<http_answer> exchange(int socket, const http_request& request) {
  const timeval patience{.tv_sec = request.longest_silence.count()};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO})
    ::setsockopt(socket, SOL_SOCKET, option, &patience, sizeof patience);
  // An engine that refuses an upload says why, and hangs up without reading the rest.
  const result<> sent = send_request(socket, request);
  if (!sent && sent.error().code == code::INTERRUPTED) return failure(sent.error());
  return receive_answer(socket, request.output);
}

}  // namespace space::docker
