#pragma once

#include "messages/files.pb.h"
#include "runtime/client/message_reader.hpp"
#include "runtime/e2b/context.hpp"

namespace space::e2b {

/// One of the operations in guest/file_operations.hpp, under way.
class file_job {
 public:
  static result<file_job> start(sandbox_context& at, const std::vector<std::string>& words,
                                bool takes_input = false);

  /// Starts it and waits for its end.
  static result<std::vector<pb::FileNews>> run(sandbox_context& at,
                                               const std::vector<std::string>& words);

  /// Blocks.
  result<> write(std::string_view data);

  /// Ends the input, and waits for all that is left to report.
  result<std::vector<pb::FileNews>> finish();

  /// Sorts what has arrived into `news` and `contents`. False once it has ended, and an error if it
  /// has failed.
  result<bool> collect();

  command running;
  std::vector<pb::FileNews> news;
  std::vector<bytes> contents;

 private:
  file_job(node_link& node, command started) : running(std::move(started)), node_(node) {}

  node_link& node_;
  message_reader<pb::FileNews> reader_;
  size_t held_bytes_ = 0;
};

}  // namespace space::e2b
