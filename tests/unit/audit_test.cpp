#include <google/protobuf/io/coded_stream.h>
#include <openssl/sha.h>
#include <sqlite3.h>

#include <filesystem>
#include <future>
#include <random>
#include <thread>

#include "runtime/audit/backlog.hpp"
#include "runtime/audit/journal.hpp"
#include "runtime/audit/records.hpp"
#include "tests/unit/support.hpp"

namespace space::audit {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

pb::AuditRecord request(const std::string& path) {
  pb::AuditRecord record;
  record.mutable_traffic()->set_path(path);
  return record;
}

pb::AuditRecord event(pb::Lifecycle::Kind kind, const std::string& name = "") {
  pb::AuditRecord record;
  record.mutable_lifecycle()->set_kind(kind);
  record.mutable_session()->set_name(name);
  return record;
}

std::string sha256_of(const std::string& text) {
  std::string hash(SHA256_DIGEST_LENGTH, '\0');
  ::SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
           reinterpret_cast<unsigned char*>(hash.data()));
  return hash;
}

class audit_log : public testing::Test {
 public:
  audit_log() {
    settings.audit_session_size = 64 * kibibyte;
    settings.audit_size = mebibyte;
    reopen();
  }
  ~audit_log() override {
    logs.reset();
    std::filesystem::remove_all(folder);
  }

  void reopen(bool started = true) {
    logs.reset();
    logs = journal::open(folder, sealer, settings).value();
    if (started) start();
  }

  void start() { logs->start(shown.emplace()); }

  /// As one who has the file but not the key. `old` is the file as `keep_copy` found it.
  void tamper(const std::string& sql) {
    logs.reset();
    sqlite3* file = nullptr;
    ::sqlite3_open((folder + "/audit.db").c_str(), &file);
    const std::string script = concat("ATTACH '", folder, "/old.db' AS old;", sql);
    EXPECT_EQ(::sqlite3_exec(file, script.c_str(), nullptr, nullptr, nullptr), SQLITE_OK) << sql;
    ::sqlite3_close(file);
    reopen();
  }

  void keep_copy() {
    tamper("VACUUM INTO '" + folder + "/copy.db'");
    std::filesystem::rename(folder + "/copy.db", folder + "/old.db");
  }

  void add(const log_id& id, pb::AuditRecord record) {
    ASSERT_TRUE(logs->add(id.first, id.second, std::move(record)));
  }

  /// In a block of its own.
  void write(const log_id& id, pb::AuditRecord record) {
    add(id, std::move(record));
    ASSERT_TRUE(logs->settle(id.first, id.second));
  }

  void flood(const log_id& id, int count) {
    for (int number = 1; number <= count; ++number)
      add(id, request(concat(number, std::string(200, ' '))));
  }

  /// Also checks the sequences and the hashes, as docs/audit.md says that a reader can.
  std::vector<pb::AuditRecord> read(const log_id& id, uint64_t after = 0) {
    EXPECT_TRUE(logs->settle(id.first, id.second));
    std::vector<pb::AuditRecord> records;
    std::string hash(after == 0 ? 32 : 0, '\0');
    for (page part; !(part = logs->read(id.first, id.second, after).value()).records.empty();) {
      google::protobuf::io::CodedInputStream input(reinterpret_cast<uint8_t*>(part.records.data()),
                                                   static_cast<int>(part.records.size()));
      std::string raw;
      for (int size = 0; input.ReadVarintSizeAsInt(&size) && input.ReadString(&raw, size);) {
        pb::AuditRecord& record = records.emplace_back();
        EXPECT_TRUE(record.ParseFromString(raw));
        const bool is_dropped = record.has_gap() && record.gap().cause() == pb::AuditGap::DROPPED;
        after += is_dropped ? record.gap().records() : 1;
        EXPECT_EQ(record.sequence(), after);
        if (!is_dropped && !hash.empty()) {
          EXPECT_EQ(record.hash(), sha256_of(hash + raw.substr(0, raw.size() - 34)));
        }
        hash = record.hash();
      }
      EXPECT_EQ(part.last_sequence, after);
    }
    return records;
  }

  pb::AuditReport verify(const log_id& scope = {}) {
    return logs->verify(scope.first, scope.second).value();
  }

  std::vector<std::string> faults(const log_id& scope = {}) {
    const pb::AuditReport report = verify(scope);
    return {report.faults().begin(), report.faults().end()};
  }

  uint64_t stored_bytes() {
    logs.reset();
    const uint64_t bytes =
        log_file::open(folder + "/audit.db", sealer.derive("audit"), settings).value()->bytes();
    reopen();
    return bytes;
  }

  static std::string make_folder() {
    std::string name = testing::TempDir() + "space-test-XXXXXX";
    return ::mkdtemp(name.data());
  }

  const std::string folder = make_folder();
  store state = store::open(folder + "/state.db").value();
  const secrets::sealer sealer = secrets::sealer::open(folder + "/key", state).value();
  const log_id a{"ann", "a"}, b{"ann", "b"}, c{"cy", "c"};
  config settings;
  std::optional<metrics> shown;
  std::unique_ptr<journal> logs;
};

TEST_F(audit_log, goes_on_across_a_restart_and_is_found_by_id_or_latest_name) {
  write(a, event(pb::Lifecycle::CREATED, "Dev"));
  add(a, event(pb::Lifecycle::REMOVED));
  reopen();
  EXPECT_EQ(logs->find("ann", " DEV\n"), "a");
  std::this_thread::sleep_for(std::chrono::milliseconds(2));  // They are ordered by the clock.
  add(b, event(pb::Lifecycle::CREATED, "dev"));
  add(a, event(pb::Lifecycle::SNAPSHOT_REMOVED));
  EXPECT_EQ(logs->find("ann", "dev"), "b");
  EXPECT_EQ(logs->find("ann", "a"), "a");
  EXPECT_EQ(read(a).size(), 3U);
  EXPECT_EQ(read(a, 2).size(), 1U);
  EXPECT_TRUE(logs->read("ann", "a", 3)->has_ended);
  EXPECT_FALSE(logs->read("ann", "b", 0)->has_ended);
  EXPECT_EQ(message_of(logs->find("cy", "a")), "session 'a' not found");
  EXPECT_EQ(message_of(logs->find("cy", "dev")), "session 'dev' not found");
  EXPECT_THAT(read({"cy", "a"}), IsEmpty());
  EXPECT_EQ(verify({"cy", ""}).sessions(), 0U);
  EXPECT_EQ(verify({"ann", ""}).records(), 4U);
}

TEST_F(audit_log, tells_a_watcher_without_being_asked) {
  std::promise<void> grown;
  const auto watching = logs->watch("a", [&] { grown.set_value(); });
  write(b, request("/other"));
  add(a, request("/"));
  ASSERT_EQ(grown.get_future().wait_for(std::chrono::minutes(1)), std::future_status::ready);
  EXPECT_EQ(logs->read("ann", "a", 0)->last_sequence, 1U);
}

struct tampering {
  std::string sql;
  const char* fault;
};

class tampered_log : public audit_log, public testing::WithParamInterface<tampering> {};

TEST_P(tampered_log, is_found_out_even_after_it_has_been_written_to) {
  for (const log_id& id : {a, b, c}) {
    for (const char* path : {"/one", "/two"}) write(id, request(path));
  }
  keep_copy();
  write(a, request("/three"));
  ASSERT_THAT(faults(), IsEmpty());
  tamper(GetParam().sql);
  EXPECT_THAT(faults({"ann", ""}), Contains(HasSubstr(GetParam().fault)));
  EXPECT_THAT(faults(c), IsEmpty());
  add(a, request("/four"));
  add({"newcomer", "d"}, request("/"));
  reopen();
  EXPECT_THAT(faults(), testing::Not(IsEmpty()));
}

const std::string of_a = " WHERE session = x'61'";
const std::string second = of_a + " AND first = x'0000000000000002'";
const std::string third = of_a + " AND first = x'0000000000000003'";

INSTANTIATE_TEST_SUITE_P(
    audit, tampered_log,
    testing::Values(
        tampering{"UPDATE blocks SET block = substr(block, 1, length(block) - 1) || 'x'" + second,
                  "session a: a record up to number 2 was changed"},
        // Nothing follows the last record, so its chain is as good as recomputed.
        tampering{"UPDATE blocks SET block = substr(block, 1, length(block) - 1) || 'x'" + third,
                  "session a: a record up to number 3 was changed"},
        tampering{"UPDATE blocks SET first = x'0000000000000009'" + second, "2 of 3 is missing"},
        tampering{"DELETE FROM blocks" + third, "session a: record 3 of 3 is missing"},
        tampering{"INSERT INTO blocks SELECT tenant, session, x'ff', block FROM blocks" + third,
                  "session a: its rows"},
        tampering{"UPDATE logs SET head = head || 'x'" + of_a, "session a: its head was changed"},
        tampering{"UPDATE logs SET head = (SELECT head FROM logs WHERE session = x'62')" + of_a,
                  "session a: its head was changed"},
        tampering{"UPDATE logs SET created = x'ff'" + of_a, "session a: its rows"},
        tampering{"REPLACE INTO logs SELECT * FROM old.logs; DELETE FROM blocks" + third,
                  "put back to an earlier state"},
        tampering{"DELETE FROM logs" + of_a + "; DELETE FROM blocks" + of_a,
                  "there should be 2 logs, but there are 1"},
        tampering{"UPDATE accounts SET account = x'' WHERE tenant = x'616e6e'", "tenant 'ann'"},
        tampering{"DELETE FROM logs WHERE tenant = x'616e6e';"
                  "DELETE FROM accounts WHERE tenant = x'616e6e'",
                  "the list of tenants"},
        tampering{"DELETE FROM roster", "the list of tenants"}),
    [](const auto& each) { return std::to_string(each.index); });

TEST_F(audit_log, a_flood_keeps_its_start_and_its_end_with_a_gap_between) {
  write(b, request("/neighbour"));
  flood(a, 20'000);
  const auto records = read(a);
  const auto gap = std::ranges::find_if(records, &pb::AuditRecord::has_gap);
  ASSERT_NE(gap, records.end());
  EXPECT_GT(gap - records.begin(), 40);
  EXPECT_GT(records.end() - gap, 140);
  EXPECT_THAT(records.back().traffic().path(), testing::StartsWith("20000 "));
  EXPECT_EQ(read(a, 1000).front().gap().records(), gap->sequence() - 1000);
  EXPECT_EQ(read(b).size(), 1U);
  EXPECT_EQ(verify(a).dropped_records(), gap->gap().records());
  EXPECT_THAT(faults(), IsEmpty());
  EXPECT_LT(stored_bytes(), settings.audit_session_size + kibibyte);

  // No chain leads from the early records to the end any more.
  tamper(
      "UPDATE blocks SET block = substr(block, 1, length(block) - 1) || 'x' WHERE rowid ="
      "(SELECT rowid FROM blocks" +
      of_a + " AND first < x'0000000000000400' ORDER BY first DESC)");
  EXPECT_THAT(faults(a), Contains(HasSubstr("was changed")));
}

class thinned_log : public audit_log {
 public:
  /// Each is followed by enough requests to fill the log.
  void run_commands(int first, int last, size_t padding = 0) {
    for (int number = first; number <= last; ++number) {
      pb::AuditRecord record;
      record.mutable_command()->add_argv(concat("job ", number));
      record.mutable_command()->add_argv(std::string(padding, ' '));
      add(a, record);
      flood(a, 300);
    }
  }

  std::vector<std::string> commands() {
    std::vector<std::string> found;
    for (const pb::AuditRecord& record : read(a)) {
      if (record.has_command()) found.push_back(record.command().argv(0));
    }
    return found;
  }
};

TEST_F(thinned_log, loses_no_command_to_allowed_requests) {
  run_commands(1, 2);
  reopen();
  run_commands(3, 4);
  EXPECT_THAT(commands(), testing::ElementsAre("job 1", "job 2", "job 3", "job 4"));
  EXPECT_THAT(read(a).back().traffic().path(), testing::StartsWith("300 "));
  EXPECT_THAT(faults(), IsEmpty());
  EXPECT_EQ(verify().records() + verify().dropped_records(), 4U * 301);
  EXPECT_LE(stored_bytes(), settings.audit_session_size);
}

TEST_F(thinned_log, keeps_its_first_and_newest_commands_when_they_fill_it_themselves) {
  run_commands(1, 30, 4000);
  const auto kept = commands();
  ASSERT_GE(kept.size(), 8U);
  EXPECT_EQ(kept.front(), "job 1");
  for (size_t back = 0; back + 1 < kept.size(); ++back)
    EXPECT_EQ(kept[kept.size() - 1 - back], concat("job ", 30 - back));
  EXPECT_THAT(faults(), IsEmpty());
  EXPECT_EQ(verify().records() + verify().dropped_records(), 30U * 301);
  EXPECT_LE(stored_bytes(), settings.audit_session_size);
}

TEST_F(thinned_log, shows_a_change_between_its_gaps) {
  run_commands(1, 4);
  keep_copy();
  const std::string of_job = " WHERE instr(block, CAST('job 2' AS BLOB)) > 0";
  const std::string of_gap = " WHERE reach = (SELECT min(reach) FROM gaps)";
  for (const std::string& change :
       {"UPDATE blocks SET block = CAST(replace(block, 'job 2', 'job 9') AS BLOB)" + of_job,
        "DELETE FROM blocks" + of_job, "DELETE FROM gaps" + of_gap,
        "UPDATE gaps SET gap = CAST(gap || 'x' AS BLOB)" + of_gap}) {
    tamper(change);
    EXPECT_THAT(faults(a), testing::Not(IsEmpty())) << change;
    tamper(
        "DELETE FROM blocks; INSERT INTO blocks SELECT * FROM old.blocks;"
        "DELETE FROM gaps; INSERT INTO gaps SELECT * FROM old.gaps");
    EXPECT_THAT(faults(a), IsEmpty());
  }
}

TEST_F(thinned_log, stays_whole_beside_a_verifier_and_on_a_full_node) {
  {
    const std::jthread checker([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) ASSERT_THAT(faults(), IsEmpty());
    });
    for (int number = 1; number <= 30; ++number) {
      run_commands(number, number, 2000);
      flood({"ann", concat(number)}, 300);
      ASSERT_TRUE(logs->settle("ann", "a"));
    }
  }
  EXPECT_EQ(commands().back(), "job 30");
  EXPECT_EQ(verify().records() + verify().dropped_records(), 30U * 601);
  EXPECT_LE(stored_bytes(), settings.audit_size);
}

TEST_F(audit_log, a_flood_does_not_cover_up_a_deletion) {
  flood(a, 150);
  tamper("DELETE FROM blocks WHERE rowid = (SELECT max(rowid) - 1 FROM blocks)");
  flood(a, 1000);
  EXPECT_THAT(faults(a), Contains(HasSubstr("found changed")));
}

TEST_F(audit_log, a_full_node_takes_from_the_tenant_that_has_most_and_ended_logs_first) {
  flood(c, 100);
  write(c, event(pb::Lifecycle::REMOVED));
  flood(a, 100);
  for (int number = 100; number < 300; ++number) {
    flood({"ann", concat(number)}, 50);
    write({"ann", concat(number)}, event(pb::Lifecycle::REMOVED));
  }
  EXPECT_EQ(read(c).size(), 101U);
  EXPECT_EQ(read(a).size(), 100U);
  EXPECT_EQ(read({"ann", "299"}).size(), 51U);
  EXPECT_THAT(message_of(logs->find("ann", "100")), HasSubstr("dropped to keep within audit.size"));

  for (int number = 300; number < 400; ++number) flood({"ann", concat(number)}, 200);
  ASSERT_TRUE(logs->settle("ann", "399"));
  EXPECT_TRUE(read({"ann", "300"}).back().has_gap());
  EXPECT_EQ(read(c).size(), 101U);
  EXPECT_THAT(faults(), IsEmpty());
  EXPECT_EQ(verify().records() + verify().dropped_records(), 201U + 200 * 51 + 100 * 200);
  EXPECT_LE(stored_bytes(), settings.audit_size);
}

TEST_F(audit_log, a_session_that_outruns_the_writer_loses_only_its_own_and_says_so) {
  reopen(false);
  const pb::AuditRecord large = request(std::string(16'000, 'x'));
  size_t kept = 0;
  while (logs->add("ann", "a", large)) ++kept;
  EXPECT_NEAR(kept * 16'000, backlog::session_bytes, mebibyte);
  EXPECT_FALSE(logs->add("ann", "a", request("/")));
  for (const char* session : {"x", "y", "z"}) {
    while (logs->add("ann", session, large)) continue;
  }
  EXPECT_TRUE(logs->has_room());
  add(c, large);
  for (int tenant = 0; logs->has_room(); ++tenant) add({concat(tenant / 500), "s"}, large);
  start();
  EXPECT_EQ(read(a).back().gap().cause(), pb::AuditGap::LOST);
  EXPECT_EQ(read(a).back().gap().records(), 2U);
  EXPECT_TRUE(logs->has_room());
  EXPECT_THAT(faults(), IsEmpty());
}

TEST(audit_record, that_is_too_long_is_cut_and_says_by_how_much) {
  pb::AuditRecord command;
  for (const std::string& word : {std::string("sh"), std::string(mebibyte, ' '), std::string("rm")})
    command.mutable_command()->add_argv(word);
  pb::AuditRecord rules;
  pb::AuditRecord labels = event(pb::Lifecycle::CREATED, "name");
  for (int count = 0; count < 20'000; ++count) {
    command.mutable_command()->add_argv("");
    rules.mutable_network()->mutable_allow()->add_rules("example.com");
    if (count < 64) labels.mutable_session()->add_labels()->set_value(std::string(1000, 'v'));
  }
  pb::AuditRecord path = request(std::string(100'000, '/'));
  for (pb::AuditRecord* record : {&command, &rules, &labels, &path}) {
    const size_t whole = record->ByteSizeLong();
    const size_t size = encode(*record).size();
    EXPECT_LE(size, max_record_bytes);
    EXPECT_NEAR(size + record->cut_bytes(), whole, 8);
  }
  EXPECT_EQ(command.command().argv(2), "rm");
}

TEST_F(audit_log, every_record_is_kept_or_counted_whatever_happens_beside_a_verifier) {
  std::mt19937 random(4);  // NOLINT(cert-msc*)
  std::map<log_id, std::vector<std::string>> model;
  uint64_t added = 0;
  for (int round = 0; round < 4; ++round) {
    std::jthread checker([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) ASSERT_THAT(faults(), IsEmpty());
    });
    for (int step = 0; step < 400; ++step) {
      const log_id id{concat(random() % 5 / 2), concat(random() % 10)};
      for (size_t left = random() % 20; left > 0; --left, ++added) {
        model[id].push_back(concat(added, std::string(random() % (step % 9 ? 300 : 9000), '.')));
        add(id, request(model[id].back()));
      }
      add({id.first, concat("ended ", round, ' ', step)}, event(pb::Lifecycle::REMOVED));
      ++added;
      ASSERT_TRUE(random() % 4 > 0 || logs->settle(id.first, id.second));
    }
    checker = {};
    EXPECT_LE(stored_bytes(), settings.audit_size);
    EXPECT_EQ(verify().records() + verify().dropped_records(), added);
  }
  for (const auto& [id, paths] : model) {
    const auto records = read(id);
    ASSERT_EQ(records.back().sequence(), paths.size());
    EXPECT_LE(std::ranges::count_if(records, &pb::AuditRecord::has_gap), 1);
    for (const pb::AuditRecord& record : records)
      ASSERT_TRUE(record.has_gap() || record.traffic().path() == paths.at(record.sequence() - 1));
  }
}

}  // namespace
}  // namespace space::audit
