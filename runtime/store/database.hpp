#pragma once

#include <atomic>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "runtime/os/fd.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace space {

/// One SQLite file. Calls block, and any thread may make them.
class database {
 public:
  /// Applies the `migrations` that the file lacks; their count is its format version. All files
  /// are opened here, so the process may drop its privileges afterwards.
  static result<database> open(const std::string& path, std::span<const char* const> migrations);

  /// One statement, with parameters that are never read as SQL. Returns each row's first column.
  result<std::vector<std::string>> run(const char* sql,
                                       std::initializer_list<std::string_view> values = {});

  /// All of `changes` or none. They survive a crash of the process at once, and a power cut after
  /// `flush`. The file's space is reserved ahead, and on a full disk the last of it is kept for a
  /// change that `makes_room`.
  result<> change(const std::function<result<>()>& changes, bool makes_room = false);

  result<> flush() const;

 private:
  result<> run_script(const std::string& sql);
  result<> migrate(std::span<const char* const> migrations);
  result<> in_transaction(const std::function<result<>()>& changes);
  uint64_t reserved_bytes() const;
  bool reserve(uint64_t bytes) const;
  result<> allow_all_but(uint64_t bytes);
  failure last_error() const;

  os::unique_fd file_;  // Closed after the connection, whose locks would go with it.
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_{nullptr, nullptr};
  std::map<const char*, std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>> statements_;
  os::unique_fd write_ahead_log_;
  struct turns {
    std::recursive_mutex of_statements;
    std::mutex of_flushes;
    std::atomic<bool> needs_flush = true;
  };
  std::unique_ptr<turns> turns_ = std::make_unique<turns>();
};

}  // namespace space
