// The client's end of a transfer command: a tar stream one way, and the guest's verdict.
#pragma once

#include <csignal>
#include <vector>

#include "runtime/client/client.hpp"
#include "runtime/os/fd.hpp"

namespace space {

/// Holds back the signals that would end the process at once, so that unfinished work can be
/// removed first. They arrive when this is destroyed.
class held_signals {
 public:
  held_signals();
  held_signals(const held_signals&) = delete;
  held_signals& operator=(const held_signals&) = delete;
  ~held_signals();

  /// Readable while one of them waits.
  int fd() const { return waiting_.get(); }

  /// An error once one of them waits.
  result<> check() const;

 private:
  sigset_t previous_mask_{};
  os::unique_fd waiting_;
};

class transfer {
 public:
  static result<transfer> start(client& node, const std::string& session,
                                pb::Transfer::Direction direction,
                                const std::vector<std::string>& arguments,
                                const pb::Defaults& settings = {});

  void give_up_on(const held_signals& signals) { interruption_ = signals.fd(); }

  result<> write(std::string_view data);

  /// An `archive::source`. The guest's failure comes in place of the end.
  result<std::string_view> read();

  /// Waits for the end, and returns the guest's failure if it had one.
  result<> finish();

  /// The same after writing, which ended as `sent`. Returns the failure that came first.
  result<> finish_upload(const result<>& sent);

  /// The lines that the guest wrote about files that it left out.
  std::vector<std::string> remarks() const;

 private:
  explicit transfer(command running) : command_(std::move(running)) {}

  result<> verdict() const;

  command command_;
  int interruption_ = -1;
  bool was_cut_off_ = false;  // A write failed because the other end had.
  std::optional<error> lost_;
  bytes block_;
  std::string errors_;
};

}  // namespace space
