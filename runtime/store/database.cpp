#include "runtime/store/database.hpp"

#include <sqlite3.h>
#include <sys/stat.h>

#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space {
namespace {

constexpr uint64_t page_bytes = 4096;
constexpr uint64_t reserve_step = 16 * mebibyte;
constexpr uint64_t kept_for_removals = 4 * mebibyte;
constexpr uint64_t kept_for_overhead = mebibyte;

}  // namespace

result<database> database::open(const std::string& path, std::span<const char* const> migrations) {
  database opened;
  sqlite3* connection = nullptr;
  const int status = ::sqlite3_open_v2(path.c_str(), &connection,
                                       SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr);
  opened.connection_ = {connection, ::sqlite3_close};
  if (status != SQLITE_OK) return opened.last_error();
  SPACE_TRY(
      opened.run_script("PRAGMA page_size = 4096; PRAGMA locking_mode = EXCLUSIVE; PRAGMA "
                        "journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                        "PRAGMA temp_store = MEMORY;"));
  SPACE_TRY(opened.migrate(migrations));
  opened.write_ahead_log_ = SPACE_TRY(os::open_at(AT_FDCWD, path + "-wal", O_RDWR));
  // Room for the log to fill before SQLite starts it over, so that `rm` works on a full disk.
  ::fallocate(opened.write_ahead_log_.get(), FALLOC_FL_KEEP_SIZE, 0, reserve_step);
  opened.file_ = SPACE_TRY(os::open_at(AT_FDCWD, path, O_RDWR));
  opened.reserve(reserve_step);
  SPACE_TRY(opened.allow_all_but(kept_for_removals));
  SPACE_TRY(opened.flush());
  return opened;
}

result<> database::migrate(std::span<const char* const> migrations) {
  const size_t version = to_number(SPACE_TRY(run("PRAGMA user_version")).at(0)).value_or(SIZE_MAX);
  if (version > migrations.size()) {
    return fail(code::UNSUPPORTED, "it has format version ", version,
                ", from a newer spaced; this one reads up to ", migrations.size());
  }
  std::string script = "BEGIN IMMEDIATE;";
  for (const char* step : migrations.subspan(version)) script += step;
  return run_script(concat(script, "PRAGMA user_version = ", migrations.size(), "; COMMIT;"));
}

result<> database::run_script(const std::string& sql) {
  const int status = ::sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr);
  turns_->needs_flush = true;
  return status == SQLITE_OK ? result<>() : last_error();
}

result<std::vector<std::string>> database::run(const char* sql,
                                               std::initializer_list<std::string_view> values) {
  const std::lock_guard lock(turns_->of_statements);
  if (!statements_.contains(sql)) {
    sqlite3_stmt* fresh = nullptr;
    if (::sqlite3_prepare_v2(connection_.get(), sql, -1, &fresh, nullptr) != SQLITE_OK)
      return last_error();
    statements_.try_emplace(sql, fresh, ::sqlite3_finalize);
  }
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(statements_.at(sql).get(),
                                                                        ::sqlite3_reset);
  int position = 0;
  for (const std::string_view value : values) {
    ::sqlite3_bind_blob64(statement.get(), ++position, value.data(), value.size(), SQLITE_STATIC);
  }
  std::vector<std::string> rows;
  for (;;) {
    const int status = ::sqlite3_step(statement.get());
    if (status == SQLITE_DONE) return rows;
    if (status != SQLITE_ROW) return last_error();
    const auto* data = static_cast<const char*>(::sqlite3_column_blob(statement.get(), 0));
    rows.emplace_back(data, data + ::sqlite3_column_bytes(statement.get(), 0));
  }
}

uint64_t database::reserved_bytes() const {
  struct stat status{};
  return ::fstat(file_.get(), &status) == 0 ? std::min(status.st_size, status.st_blocks * 512) : 0;
}

bool database::reserve(uint64_t bytes) const {
  const bool grown =
      ::fallocate(file_.get(), 0, 0, static_cast<off_t>(bytes / page_bytes * page_bytes)) == 0;
  // A checkpoint truncates the file to a multiple of this, and would otherwise give it all back.
  int chunk = static_cast<int>(std::min(reserved_bytes(), gibibyte));
  ::sqlite3_file_control(connection_.get(), "main", SQLITE_FCNTL_CHUNK_SIZE, &chunk);
  return grown;
}

// SQLite never gets more pages than are reserved, so its log can always be emptied into the file.
result<> database::allow_all_but(uint64_t bytes) {
  const uint64_t usable = std::max(reserved_bytes(), bytes + page_bytes) - bytes;
  return run_script(concat("PRAGMA max_page_count = ", usable / page_bytes));
}

result<> database::change(const std::function<result<>()>& changes, bool makes_room) {
  constexpr int max_attempts = 12;
  const std::lock_guard lock(turns_->of_statements);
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

result<> database::in_transaction(const std::function<result<>()>& changes) {
  SPACE_TRY(run("BEGIN"));
  auto done = changes().and_then([this] { return run("COMMIT").map([](const auto&) {}); });
  if (!done) std::ignore = run("ROLLBACK");
  turns_->needs_flush = true;
  return done;
}

result<> database::flush() const {
  const std::lock_guard lock(turns_->of_flushes);
  if (!turns_->needs_flush.exchange(false) || ::fdatasync(write_ahead_log_.get()) == 0) return {};
  turns_->needs_flush = true;
  return os::fail_errno("flush the store");
}

failure database::last_error() const {
  const bool is_full = ::sqlite3_errcode(connection_.get()) == SQLITE_FULL;
  return fail(is_full ? code::LIMIT : code::INTERNAL,
              "the store: ", ::sqlite3_errmsg(connection_.get()));
}

}  // namespace space
