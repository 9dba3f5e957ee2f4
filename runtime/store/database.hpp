#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "messages/result.hpp"

namespace space {

/// SQLite or PostgreSQL, which take the same SQL: every column is a BLOB, and parameters are ? or
/// ?1. Calls block, and any thread may make them.
class database {
 public:
  using rows = std::vector<std::string>;  // Each row's columns in turn.
  using values = std::initializer_list<std::string_view>;
  using steps = std::function<result<>()>;

  /// Applies the `migrations` that the file lacks; their count is its format version. All files
  /// are opened here, so the process may drop its privileges afterwards.
  static result<std::unique_ptr<database>> open(const std::string& path,
                                                std::span<const char* const> migrations);

  /// The same for PostgreSQL, in which each `part` of SPACE has a format version of its own.
  static result<std::unique_ptr<database>> connect(const std::string& url, std::string_view part,
                                                   std::span<const char* const> migrations);

  database() = default;
  virtual ~database() = default;
  database(const database&) = delete;
  database& operator=(const database&) = delete;

  /// One statement, with parameters that are never read as SQL. A unique index refuses with EXISTS.
  virtual result<rows> run(const char* sql, values given = {}) = 0;

  /// All of `changes` or none. They survive a crash of the process at once, and a power cut after
  /// `flush`. On a full disk, the last of the space is kept for a change that `makes_room`.
  virtual result<> change(const steps& changes, bool makes_room = false) = 0;

  virtual result<> flush() = 0;

  // ---- These matter only if other processes write to it too. ----

  virtual bool is_shared() const { return false; }

  /// All that `reads` runs sees one moment.
  virtual result<> read(const steps& reads) { return reads(); }

  /// Within `change`: waits for every other change that has taken that name.
  virtual result<> lock(std::string_view /*name*/) { return {}; }

  /// Likewise for `work`, whose own changes each commit at once.
  virtual result<> exclusively(std::string_view /*name*/, const steps& work) { return work(); }

 protected:
  /// The script that brings it up from `version`.
  static result<std::string> missing_steps(std::string_view version,
                                           std::span<const char* const> migrations);
};

/// The database did not answer, so a change may or may not have been made.
inline bool is_outage(const error& cause) { return cause.system_error == ENOTCONN; }

/// A number as a key.
std::string sortable(uint64_t number);
uint64_t from_sortable(std::string_view key);

}  // namespace space
