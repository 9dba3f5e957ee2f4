// A pool of connections to PostgreSQL, on none of which a call waits for ever.
#include <libpq-fe.h>
#include <openssl/x509.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <thread>

#include "runtime/egress/address.hpp"
#include "runtime/os/text.hpp"
#include "runtime/store/database.hpp"

namespace space {
namespace {

constexpr Oid bytea_type = 17;
constexpr int max_silence_ms = 10'000;
constexpr size_t max_idle_connections = 4;

// A client that freezes within a transaction must not keep its locks.
constexpr const char* session_settings =
    "SET idle_in_transaction_session_timeout = '4s'; SET statement_timeout = '60s';"
    "SET client_min_messages = error";

failure no_answer(std::string_view why) {
  const auto lines = split(why, "\n");
  return failure(error{
      code::INTERRUPTED,
      concat("the cluster's database does not answer: ", lines.empty() ? "" : printable(lines[0])),
      ENOTCONN});
}

std::string with_dollars(std::string_view sql) {
  std::string translated;
  int bare = 0;
  for (size_t at = 0; at < sql.size(); ++at) {
    translated += sql[at] == '?' ? '$' : sql[at];
    if (sql[at] == '?' && (at + 1 == sql.size() || std::isdigit(sql[at + 1]) == 0))
      translated += concat(++bare);
  }
  return translated;
}

/// Where the database is, and how it must prove that. An empty setting is left to libpq.
struct database_place {
  std::string url;
  std::string tls_mode;
  std::string authorities_file;
};

bool are_all_loopback(std::string_view hosts) {
  return !hosts.empty() && std::ranges::all_of(split(hosts, ","), [](std::string_view host) {
    const auto number = egress::parse_address(host);
    return number ? number->is_loopback() : lower_case(host) == "localhost";
  });
}

/// Whoever can pose as the database commands the node, and libpq's own default checks nothing.
/// It uses no TLS on a Unix socket, whatever the mode.
result<database_place> database_place_of(const std::string& url) {
  // libpq's own complaint would repeat the password.
  PQconninfoOption* options = ::PQconninfoParse(url.c_str(), nullptr);
  if (options == nullptr)
    return fail(code::INVALID, "it is not a URL such as postgresql://USER:PASSWORD@HOST/NAME");
  std::map<std::string, std::string> given;
  for (const PQconninfoOption* each = options; each->keyword != nullptr; ++each) {
    if (each->val != nullptr) given[each->keyword] = each->val;
  }
  ::PQconninfoFree(options);

  database_place place{.url = url, .tls_mode = given["sslmode"]};
  const std::string& hosts = given[given["hostaddr"].empty() ? "host" : "hostaddr"];
  if (place.tls_mode.empty() && !are_all_loopback(hosts)) place.tls_mode = "verify-full";
  // With authorities, `require` would check the certificate too.
  if (place.tls_mode == "verify-full") {
    const char* chosen = std::getenv("SSL_CERT_FILE");
    place.authorities_file =
        chosen != nullptr && *chosen != '\0' ? chosen : ::X509_get_default_cert_file();
  }
  return place;
}

class postgres_link {
 public:
  static result<std::unique_ptr<postgres_link>> dial(const database_place& place) {
    // What the URL says comes later, and wins. libpq would look for a client's certificate in
    // $HOME, and give up on TLS since we may no longer enter root's.
    constexpr const char* end = nullptr;
    const std::array keys{"connect_timeout", "application_name", "sslcert", "sslmode",
                          "sslrootcert",     "dbname",           end};
    const std::array settings{"3",
                              "spaced",
                              "/nonexistent",
                              place.tls_mode.c_str(),
                              place.authorities_file.c_str(),
                              place.url.c_str(),
                              end};
    auto made = std::make_unique<postgres_link>();
    made->connection_.reset(::PQconnectdbParams(keys.data(), settings.data(), 1));
    if (::PQstatus(made->get()) != CONNECTION_OK || ::PQsetnonblocking(made->get(), 1) != 0)
      return no_answer(::PQerrorMessage(made->get()));
    SPACE_TRY(made->run_script(session_settings));
    return made;
  }

  /// A server that stops says so unasked.
  bool is_usable() const {
    pollfd spoke{::PQsocket(get()), POLLIN, 0};
    return !is_broken_ && ::PQtransactionStatus(get()) == PQTRANS_IDLE && ::poll(&spoke, 1, 0) == 0;
  }

  result<database::rows> run_script(const std::string& sql) {
    return collect(!is_broken_ && ::PQsendQuery(get(), sql.c_str()) == 1);
  }

  result<database::rows> run(const char* sql, database::values given) {
    const int count = static_cast<int>(given.size());
    if (!prepared_.contains(sql)) {
      const std::string name = concat("s", prepared_.size());
      const std::vector<Oid> types(count, bytea_type);
      SPACE_TRY(
          collect(!is_broken_ && ::PQsendPrepare(get(), name.c_str(), with_dollars(sql).c_str(),
                                                 count, types.data()) == 1));
      prepared_[sql] = name;
    }
    std::vector<const char*> starts;
    std::vector<int> sizes;
    for (const std::string_view value : given) {
      starts.push_back(value.empty() ? "" : value.data());
      sizes.push_back(static_cast<int>(value.size()));
    }
    const std::vector<int> binary(count, 1);
    return collect(!is_broken_ &&
                   ::PQsendQueryPrepared(get(), prepared_[sql].c_str(), count, starts.data(),
                                         sizes.data(), binary.data(), 1) == 1);
  }

 private:
  PGconn* get() const { return connection_.get(); }

  failure give_up(std::string_view why) {
    is_broken_ = true;
    return no_answer(why);
  }

  result<> await_result() {
    for (;;) {
      const int unsent = ::PQflush(get());
      if (unsent == 0 && ::PQisBusy(get()) == 0) return {};
      pollfd socket{::PQsocket(get()), static_cast<short>(POLLIN | (unsent > 0 ? POLLOUT : 0)), 0};
      if (unsent >= 0 && ::poll(&socket, 1, max_silence_ms) == 0) return give_up("it timed out");
      if (unsent < 0 || ::PQconsumeInput(get()) == 0) return give_up(::PQerrorMessage(get()));
    }
  }

  /// See "PostgreSQL Error Codes". These classes are of connections, rollbacks and shutdowns.
  failure refusal_in(const PGresult* answer) {
    const char* field = ::PQresultErrorField(answer, PG_DIAG_SQLSTATE);
    const std::string_view state = field == nullptr ? "08" : field;
    const std::string_view message = ::PQresultErrorMessage(answer);
    for (const std::string_view passing : {"08", "25", "40", "57"}) {
      if (state.starts_with(passing)) return give_up(message);
    }
    return fail(state == "23505" ? code::EXISTS : code::INTERNAL,
                "the cluster's database: ", printable(message.substr(0, message.find('\n'))));
  }

  static database::rows rows_in(const PGresult* answer) {
    database::rows found;
    for (int row = 0; row < ::PQntuples(answer); ++row) {
      for (int column = 0; column < ::PQnfields(answer); ++column) {
        const std::string_view value(::PQgetvalue(answer, row, column),
                                     ::PQgetlength(answer, row, column));
        // Only counts are not BLOBs.
        const bool is_number = ::PQftype(answer, column) != bytea_type;
        found.push_back(is_number ? concat(from_sortable(value)) : std::string(value));
      }
    }
    return found;
  }

  result<database::rows> collect(bool was_sent) {
    if (!was_sent) return give_up(::PQerrorMessage(get()));
    for (result<database::rows> outcome;;) {
      SPACE_TRY(await_result());
      const std::unique_ptr<PGresult, void (*)(PGresult*)> answer(::PQgetResult(get()), ::PQclear);
      if (!answer) return outcome;
      if (!outcome) continue;
      if (::PQresultStatus(answer.get()) == PGRES_FATAL_ERROR) {
        outcome = refusal_in(answer.get());
      } else {
        outcome = rows_in(answer.get());
      }
    }
  }

  std::unique_ptr<PGconn, void (*)(PGconn*)> connection_{nullptr, ::PQfinish};
  std::map<const char*, std::string> prepared_;
  bool is_broken_ = false;
};

class postgres : public database {
 public:
  explicit postgres(database_place place) : place_(std::move(place)) {}

  result<> migrate(std::string_view part, std::span<const char* const> migrations) {
    return in_transaction("BEGIN", [&]() -> result<> {
      SPACE_TRY(lock("formats"));
      const auto own = SPACE_TRY(borrow());
      if (SPACE_TRY(run("SELECT 1 WHERE to_regclass('formats') IS NOT NULL")).empty()) {
        SPACE_TRY(
            own->run_script("CREATE DOMAIN blob AS bytea; CREATE TABLE formats (part BLOB PRIMARY "
                            "KEY, version BLOB)"));
      }
      const rows version = SPACE_TRY(run("SELECT version FROM formats WHERE part = ?", {part}));
      std::string script = SPACE_TRY(missing_steps(version.empty() ? "0" : version[0], migrations));
      constexpr std::string_view only_sqlite = " WITHOUT ROWID";
      for (size_t at = 0; (at = script.find(only_sqlite)) != std::string::npos;)
        script.erase(at, only_sqlite.size());
      SPACE_TRY(own->run_script(script));
      SPACE_TRY(
          run("INSERT INTO formats VALUES (?1, ?2) ON CONFLICT (part) DO UPDATE SET version = ?2",
              {part, concat(migrations.size())}));
      return {};
    });
  }

  result<rows> run(const char* sql, values given = {}) override {
    return SPACE_TRY(borrow())->run(sql, given);
  }

  result<> change(const steps& changes, bool /*makes_room*/) override {
    return in_transaction("BEGIN", changes);
  }

  result<> flush() override { return {}; }  // Each commit has waited for that.
  bool is_shared() const override { return true; }

  result<> read(const steps& reads) override {
    return in_transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", reads);
  }

  result<> lock(std::string_view name) override { return lock_on(*SPACE_TRY(borrow()), name); }

  result<> exclusively(std::string_view name, const steps& work) override {
    const auto own = SPACE_TRY(borrow());
    SPACE_TRY(own->run_script("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '45s'"));
    SPACE_TRY(lock_on(*own, name));
    result<> done = work();
    std::ignore = own->run_script("COMMIT");
    return done;
  }

 private:
  using loan = std::shared_ptr<postgres_link>;

  static result<> lock_on(postgres_link& link, std::string_view name) {
    SPACE_TRY(
        link.run("SELECT pg_advisory_xact_lock(hashtextextended(encode(?, 'hex'), 0))", {name}));
    return {};
  }

  /// That of this thread's transaction, if it has one.
  result<loan> borrow() {
    std::unique_ptr<postgres_link> found;
    {
      const std::lock_guard guard(mutex_);
      if (const auto own = transactions_.find(std::this_thread::get_id());
          own != transactions_.end())
        return own->second;
      for (; !found && !idle_.empty(); idle_.pop_back()) {
        if (idle_.back()->is_usable()) found = std::move(idle_.back());
      }
    }
    if (!found) found = SPACE_TRY(postgres_link::dial(place_));
    return loan(found.release(), [this](postgres_link* used) {
      std::unique_ptr<postgres_link> back(used);
      const std::lock_guard guard(mutex_);
      if (!back->is_usable()) {
        idle_.clear();  // They may be as dead, and as silent.
      } else if (idle_.size() < max_idle_connections) {
        idle_.push_back(std::move(back));
      }
    });
  }

  result<> in_transaction(const char* begin, const steps& work) {
    const loan own = SPACE_TRY(borrow());
    SPACE_TRY(own->run_script(begin));
    std::unique_lock guard(mutex_);
    transactions_[std::this_thread::get_id()] = own;
    guard.unlock();
    result<> done = work();
    guard.lock();
    transactions_.erase(std::this_thread::get_id());
    guard.unlock();
    const auto ended = own->run_script(done ? "COMMIT" : "ROLLBACK");
    if (done && !ended) return failure(ended.error());
    return done;
  }

  const database_place place_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<postgres_link>> idle_;
  std::map<std::thread::id, loan> transactions_;
};

}  // namespace

result<std::unique_ptr<database>> database::connect(const std::string& url, std::string_view part,
                                                    std::span<const char* const> migrations) {
  auto opened = std::make_unique<postgres>(SPACE_TRY(database_place_of(url)));
  SPACE_TRY(opened->migrate(part, migrations));
  return opened;
}

}  // namespace space
