// One SQLite file, whose space is reserved ahead.
#include <sqlite3.h>
#include <sys/stat.h>

#include <atomic>
#include <map>
#include <mutex>

#include "runtime/os/files.hpp"
#include "runtime/os/units.hpp"
#include "runtime/store/database.hpp"

namespace space {
namespace {

constexpr uint64_t page_bytes = 4096;
constexpr uint64_t reserve_step = 16 * mebibyte;
constexpr uint64_t kept_for_removals = 4 * mebibyte;
constexpr uint64_t kept_for_overhead = mebibyte;

class sqlite_file : public database {
 public:
  result<> set_up(const std::string& path, std::span<const char* const> migrations);
  result<rows> run(const char* sql, values given = {}) override;
  result<> change(const steps& changes, bool makes_room) override;
  result<> flush() override;

 private:
  result<> run_script(const std::string& sql);
  result<> migrate(std::span<const char* const> migrations);
  result<> in_transaction(const steps& changes);
  uint64_t reserved_bytes() const;
  bool reserve(uint64_t bytes) const;
  result<> allow_all_but(uint64_t bytes);
  failure last_error() const;

  os::unique_fd file_;  // Closed after the connection, whose locks would go with it.
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_{nullptr, nullptr};
  std::map<const char*, std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>> statements_;
  os::unique_fd write_ahead_log_;
  std::recursive_mutex statement_turn_;
  std::mutex flush_turn_;
  std::atomic<bool> needs_flush_ = true;
};

result<> sqlite_file::set_up(const std::string& path, std::span<const char* const> migrations) {
  sqlite3* connection = nullptr;
  const int status = ::sqlite3_open_v2(path.c_str(), &connection,
                                       SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr);
  connection_ = {connection, ::sqlite3_close};
  if (status != SQLITE_OK) return last_error();
  SPACE_TRY(
      run_script("PRAGMA page_size = 4096; PRAGMA locking_mode = EXCLUSIVE; PRAGMA "
                 "journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                 "PRAGMA temp_store = MEMORY;"));
  SPACE_TRY(migrate(migrations));
  write_ahead_log_ = SPACE_TRY(os::open_at(AT_FDCWD, path + "-wal", O_RDWR));
  // Room for the log to fill before SQLite starts it over, so that `rm` works on a full disk.
  ::fallocate(write_ahead_log_.get(), FALLOC_FL_KEEP_SIZE, 0, reserve_step);
  file_ = SPACE_TRY(os::open_at(AT_FDCWD, path, O_RDWR));
  reserve(reserve_step);
  SPACE_TRY(allow_all_but(kept_for_removals));
  return flush();
}

result<> sqlite_file::migrate(std::span<const char* const> migrations) {
  const std::string script =
      SPACE_TRY(missing_steps(SPACE_TRY(run("PRAGMA user_version")).at(0), migrations));
  return run_script(
      concat("BEGIN IMMEDIATE;", script, "PRAGMA user_version = ", migrations.size(), "; COMMIT;"));
}

result<> sqlite_file::run_script(const std::string& sql) {
  const int status = ::sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr);
  needs_flush_ = true;
  return status == SQLITE_OK ? result<>() : last_error();
}

result<database::rows> sqlite_file::run(const char* sql, values given) {
  const std::lock_guard lock(statement_turn_);
  if (!statements_.contains(sql)) {
    sqlite3_stmt* fresh = nullptr;
    if (::sqlite3_prepare_v2(connection_.get(), sql, -1, &fresh, nullptr) != SQLITE_OK)
      return last_error();
    statements_.try_emplace(sql, fresh, ::sqlite3_finalize);
  }
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(statements_.at(sql).get(),
                                                                        ::sqlite3_reset);
  int position = 0;
  for (const std::string_view value : given) {
    ::sqlite3_bind_blob64(statement.get(), ++position, value.empty() ? "" : value.data(),
                          value.size(), SQLITE_STATIC);
  }
  for (rows found;;) {
    const int status = ::sqlite3_step(statement.get());
    if (status == SQLITE_DONE) return found;
    if (status != SQLITE_ROW) return last_error();
    for (int column = 0; column < ::sqlite3_column_count(statement.get()); ++column) {
      const auto* data = static_cast<const char*>(::sqlite3_column_blob(statement.get(), column));
      found.emplace_back(data, data + ::sqlite3_column_bytes(statement.get(), column));
    }
  }
}

uint64_t sqlite_file::reserved_bytes() const {
  struct stat status{};
  return ::fstat(file_.get(), &status) == 0 ? std::min(status.st_size, status.st_blocks * 512) : 0;
}

bool sqlite_file::reserve(uint64_t bytes) const {
  const bool grown =
      ::fallocate(file_.get(), 0, 0, static_cast<off_t>(bytes / page_bytes * page_bytes)) == 0;
  // A checkpoint truncates the file to a multiple of this, and would otherwise give it all back.
  int chunk = static_cast<int>(std::min(reserved_bytes(), gibibyte));
  ::sqlite3_file_control(connection_.get(), "main", SQLITE_FCNTL_CHUNK_SIZE, &chunk);
  return grown;
}

// SQLite never gets more pages than are reserved, so its log can always be emptied into the file.
result<> sqlite_file::allow_all_but(uint64_t bytes) {
  const uint64_t usable = std::max(reserved_bytes(), bytes + page_bytes) - bytes;
  return run_script(concat("PRAGMA max_page_count = ", usable / page_bytes));
}

result<> sqlite_file::change(const steps& changes, bool makes_room) {
  constexpr int max_attempts = 12;
  const std::lock_guard lock(statement_turn_);
  result<> done = in_transaction(changes);
  const auto is_full = [&] { return !done && done.error().code == code::LIMIT; };
  for (int attempt = 0; is_full() && attempt < max_attempts; ++attempt) {
    if (!reserve(reserved_bytes() * 3 / 2 + reserve_step)) break;
    SPACE_TRY(allow_all_but(kept_for_removals));
    done = in_transaction(changes);
  }
  if (!is_full() || !makes_room) return done;
  SPACE_TRY(allow_all_but(kept_for_overhead));
  done = in_transaction(changes);
  SPACE_TRY(allow_all_but(kept_for_removals));
  return done;
}

result<> sqlite_file::in_transaction(const steps& changes) {
  SPACE_TRY(run("BEGIN"));
  auto done = changes().and_then([this] { return run("COMMIT").map([](const auto&) {}); });
  if (!done) std::ignore = run("ROLLBACK");
  needs_flush_ = true;
  return done;
}

result<> sqlite_file::flush() {
  const std::lock_guard lock(flush_turn_);
  if (!needs_flush_.exchange(false) || ::fdatasync(write_ahead_log_.get()) == 0) return {};
  needs_flush_ = true;
  return os::fail_errno("flush the store");
}

failure sqlite_file::last_error() const {
  const int cause = ::sqlite3_extended_errcode(connection_.get());
  return fail(cause == SQLITE_FULL                ? code::LIMIT
              : cause == SQLITE_CONSTRAINT_UNIQUE ? code::EXISTS
                                                  : code::INTERNAL,
              "the store: ", ::sqlite3_errmsg(connection_.get()));
}

}  // namespace

result<std::unique_ptr<database>> database::open(const std::string& path,
                                                 std::span<const char* const> migrations) {
  auto opened = std::make_unique<sqlite_file>();
  SPACE_TRY(opened->set_up(path, migrations));
  return opened;
}

}  // namespace space
