#pragma once

#include <sys/socket.h>

#include <array>

#include "bench/process.hpp"
#include "runtime/os/files.hpp"

namespace space::bench {

/// A program that answers each line with one, and ends with its input.
class line_server {
 public:
  static result<line_server> start(const program& argv) {
    std::array<int, 2> ends{};
    SPACE_SYS(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make sockets");
    line_server started;
    started.socket_.reset(ends[0]);
    const os::unique_fd theirs(ends[1]);
    started.pid_ =
        SPACE_TRY(spawn(program{"/bin/sh", "-c", R"(exec "$@" <&1)", "sh"} + argv, theirs.get()));
    return started;
  }

  result<std::string> ask(const std::string& line) const {
    SPACE_TRY(os::write_all(socket_.get(), line + '\n'));
    std::string answer;
    std::array<char, 4096> buffer;
    while (!answer.ends_with('\n')) {
      const size_t count = SPACE_SYS(::read(socket_.get(), buffer.data(), buffer.size()), "read");
      if (count == 0) return fail(code::INTERNAL, "no answer to ", line);
      answer.append(buffer.data(), count);
    }
    return answer;
  }

  result<> stop() {
    socket_.reset();
    return wait_for(pid_, "the client");
  }

 private:
  os::unique_fd socket_;
  pid_t pid_ = 0;
};

}  // namespace space::bench
