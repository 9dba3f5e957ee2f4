// One HTTP exchange with an engine, on a socket that is already connected.
#pragma once

#include <chrono>

#include "runtime/os/fd.hpp"

namespace space::docker {

constexpr std::chrono::seconds usual_patience{240};

struct http_request {
  const char* method;
  std::string path;
  std::string json_body;
  int input = -1;   // A tar stream to send in its place.
  int output = -1;  // Takes the body of a success.
  std::chrono::seconds longest_silence = usual_patience;
};

struct http_answer {
  int status = 0;
  std::string body;
};

/// Blocks. Fails with INTERRUPTED if `input` or `output` does, and otherwise by the engine's fault.
result<http_answer> exchange(int socket, const http_request& request);

}  // namespace space::docker
