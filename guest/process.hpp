#pragma once

#include <memory>

#include "guest/process_io.hpp"
#include "guest/shepherd_pool.hpp"

namespace space::guest {

/// One command, from its start until the last of its descendants has gone.
class process {
 public:
  process(uint64_t id, pb::Exec request, shepherd_pool& shepherds);

  /// Acts on deadlines, and says what to wait for next.
  void advance(os::poll_set& waits, os::clock::time_point now);

  /// A child of the guest has ended. It is this command's if its shepherd was killed.
  void on_orphan_ended(pid_t pid, const pb::Exit& exit);

  /// As a terminal would: for the command and the children that share its process group.
  void signal_group(int signal);
  void signal_descendants(int signal);
  void kill(pb::Exit::Reason reason);
  bool is_being_killed() const { return killing_.has_value(); }

  // The command waits for its controlling reader, so that the reader misses nothing.

  void hold_at(uint64_t offset);
  /// The reader was cut off. Keeps waiting for a while, since it is likely to resume.
  void expect_reader_back();
  /// The reader has gone for good.
  void release();

  const pb::Process& info() const { return info_; }
  const std::string& token() const { return token_; }
  bool has_started() const { return has_started_ || info_.has_exit(); }
  bool is_background() const { return is_background_; }
  bool is_transfer() const { return is_transfer_; }
  bool is_held() const { return held_at_.has_value(); }

  /// The length of its output when it ended. What it left running may add more.
  uint64_t final_offset() const { return final_offset_; }

  /// It has ended, and nothing of it is left but its record.
  bool is_over() const { return info_.has_exit() && !shepherd_ && !io.has_open_output(); }
  os::clock::time_point ended_at() const { return ended_at_; }

  process_io io;

 private:
  struct kill_in_progress {
    pb::Exit::Reason reason;
    os::clock::time_point give_up_at;
    os::clock::time_point repeat_at;
  };

  void start();
  void read_reports();
  void on_report(const shepherd_report& report);
  void continue_killing(kill_in_progress& killing, os::poll_set& waits, os::clock::time_point now);
  void end(pb::Exit exit);
  std::vector<pid_t> tree_tops() const;

  shepherd_pool& shepherds_;
  std::unique_ptr<shepherd> shepherd_;
  bool lost_shepherd_ = false;
  std::optional<pb::Exec> request_;  // Until it has a process.
  int attempts_ = 0;
  std::vector<int> early_signals_;

  pb::Process info_;
  std::string token_;
  bool has_started_ = false;
  bool is_background_;
  bool is_transfer_;
  uint64_t oom_kills_before_;
  std::optional<os::clock::time_point> deadline_;
  std::optional<kill_in_progress> killing_;
  uint64_t final_offset_ = 0;
  os::clock::time_point ended_at_;

  std::optional<uint64_t> held_at_;
  std::optional<os::clock::time_point> release_at_;
};

}  // namespace space::guest
