#include <gmock/gmock.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <gtest/gtest.h>

#include <csignal>
#include <cstdlib>

#include "runtime/cli/audit_text.hpp"
#include "runtime/cli/describe.hpp"
#include "runtime/cli/foreground.hpp"
#include "runtime/cli/harmless_text.hpp"
#include "runtime/cli/history_tree.hpp"
#include "runtime/cli/json.hpp"
#include "runtime/cli/options.hpp"
#include "runtime/cli/redirect_listener.hpp"
#include "runtime/cli/rule_words.hpp"
#include "runtime/client/message_reader.hpp"
#include "runtime/os/units.hpp"

namespace space::cli {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using words = std::vector<const char*>;

struct parsed_exec {
  std::string session;
  pb::Exec request;
};

result<parsed_exec> parse_exec(const words& typed) {
  const invocation call{"space exec", "", typed};
  command_line line(call, "", "");
  session_argument id(line);
  defaults_options settings(line);
  exec_options exec(line);
  std::vector<std::string> argv;
  line.program(argv);
  SPACE_TRY(line.parse());
  return parsed_exec{SPACE_TRY(id.value()),
                     SPACE_TRY(exec.request(argv, SPACE_TRY(settings.value())))};
}

result<pb::CreateSession> parse_create(const words& typed) {
  const invocation call{"space create", "", typed};
  command_line line(call, "", "");
  session_options session(line);
  SPACE_TRY(line.parse());
  SPACE_TRY(session.copies());
  return session.request();
}

template <class T>
std::string error_of(const result<T>& outcome) {
  return outcome ? "no error" : outcome.error().message;
}

/// Each pair is an id and its parent. Returns the tree's first column.
std::vector<std::string> tree_of(const std::vector<std::pair<std::string, std::string>>& snapshots,
                                 const std::string& head) {
  pb::SnapshotList history;
  history.set_head(head);
  for (const auto& [id, parent] : snapshots) {
    pb::Snapshot& snapshot = *history.add_snapshots();
    snapshot.set_id(id);
    snapshot.set_parent(parent);
  }
  std::vector<std::string> column;
  for (const table_row& row : history_tree(history)) column.push_back(row.empty() ? "" : row[0]);
  column.erase(column.begin());
  return column;
}

std::string removals_of(const std::vector<std::string>& paths) {
  std::string stream;
  google::protobuf::io::StringOutputStream sink(&stream);
  google::protobuf::io::CodedOutputStream output(&sink);
  for (const std::string& path : paths) {
    pb::Change change;
    change.set_kind(pb::Change::REMOVED);
    change.set_path(path);
    output.WriteVarint32(change.ByteSizeLong());
    change.SerializeToCodedStream(&output);
  }
  output.Trim();
  return stream;
}

TEST(command_line, leaves_what_follows_two_dashes_untouched) {
  const auto parsed = parse_exec({"dev", "--", "-t", "--help", "--", "", "[a,b]", "++", " x "});
  EXPECT_THAT(parsed.value().request.argv(),
              ElementsAre("-t", "--help", "--", "", "[a,b]", "++", " x "));
}

TEST(command_line, starts_the_program_at_the_first_free_word) {
  const auto parsed = parse_exec({"-w", "/a", "dev", "-u", "bob", "git", "-w", "--", "-h"}).value();
  EXPECT_THAT(parsed.request.argv(), ElementsAre("git", "-w", "--", "-h"));
  EXPECT_EQ(parsed.request.settings().workdir(), "/a");
  EXPECT_EQ(parsed.request.settings().user(), "bob");
}

TEST(command_line, names_each_misuse) {
  EXPECT_THAT(error_of(parse_exec({"--bogus", "dev", "ls"})), HasSubstr("option '--bogus'"));
  EXPECT_THAT(error_of(parse_exec({"dev", "-w", "--", "ls"})), HasSubstr("needs a value"));
  EXPECT_THAT(error_of(parse_exec({"dev", "--"})), HasSubstr("no command"));
  EXPECT_THAT(error_of(parse_exec({})), HasSubstr("ID is required"));
  EXPECT_THAT(error_of(parse_exec({" ", "ls"})), HasSubstr("is empty"));
  EXPECT_THAT(error_of(parse_create({"extra"})), HasSubstr("unexpected argument 'extra'"));
  EXPECT_THAT(error_of(parse_create({"--name"})), HasSubstr("--name needs a value"));
}

TEST(options, take_variables_as_typed_or_from_the_host) {
  ::setenv("SPACE_TEST_SET", "a=b", 1);
  const auto parsed = parse_exec(
      {"-e", "SPACE_TEST_SET", "-e", "SPACE_TEST_UNSET", "-eA=[1,2] ", "--env=B=", "dev", "env"});
  EXPECT_THAT(parsed.value().request.settings().env(),
              ElementsAre("SPACE_TEST_SET=a=b", "A=[1,2] ", "B="));
}

TEST(options, forgive_case_and_stray_space) {
  EXPECT_EQ(parse_exec({" dev\r\n", "ls"}).value().session, "dev");
  const auto request = parse_create({"--memory", "1G", "--memory", " AUTO", "--backend", "Native",
                                     "--cpus", "0.5\r", "--disk", "1.5 GiB", "--name", "dev\r"})
                           .value();
  EXPECT_EQ(request.limits().memory_bytes(), 0U);
  EXPECT_EQ(request.limits().millicpus(), 500U);
  EXPECT_EQ(request.limits().disk_bytes(), 1536 * mebibyte);
  EXPECT_EQ(request.backend(), "native");
  EXPECT_EQ(request.name(), "dev");
}

TEST(options, refuse_a_bad_value_by_the_options_name) {
  for (const words& typed : std::vector<words>{{"--memory", "0"},
                                               {"--memory", "lots"},
                                               {"--cpus", "0"},
                                               {"--cpus", "nan"},
                                               {"--cpus", "-1"},
                                               {"--cpus", "1e30"},
                                               {"--disk", "10"},
                                               {"--processes", "4294967296"},
                                               {"--ttl", "soon"},
                                               {"--label", "=x"},
                                               {"--label", "x"},
                                               {"--copy", "."},
                                               {"--copy", "/no/such/file:/x"},
                                               {"--template", ""},
                                               {"-e", "=x"}}) {
    EXPECT_THAT(error_of(parse_create(typed)), HasSubstr(typed[0])) << typed[1];
  }
}

TEST(values, read_signals_by_name_or_number) {
  for (const char* word : {"15", "TERM", "sigterm", " SigTerm\r\n"}) {
    EXPECT_EQ(parse_signal(word).value(), SIGTERM);
  }
  for (const char* word : {"", "0", "65", "-9", "sig", "nope"}) EXPECT_FALSE(parse_signal(word));
}

TEST(values, allow_colons_in_the_hosts_paths) {
  EXPECT_EQ(parse_copy_in("at 10:30:/src").value().host, "at 10:30");
  EXPECT_EQ(parse_copy_out("/out:at 10:30").value().host, "at 10:30");
  EXPECT_FALSE(parse_session_path("./a:b"));
  EXPECT_EQ(parse_session_path("dev\r:/a:b").value_or(session_path{}).session, "dev");
}

TEST(output, keeps_a_sandboxs_bytes_as_text) {
  EXPECT_EQ(render({{"A", "B"}, {"é\x1b\n", "\xff"}}), "A          B\né\\x1b\\x0a  \\xff\n");
  pb::Session session;
  pb::Label& label = *session.add_labels();
  label.set_key("k\"");
  label.set_value("\xff\n");
  EXPECT_THAT(json_line(session), AllOf(HasSubstr(R"("labels":{"k\"":"\ufffd\n"})"),
                                        HasSubstr(R"("state":"running")")));
  EXPECT_THAT(json_line(pb::Session()), HasSubstr(R"("labels":{})"));
}

TEST(output, quotes_words_for_a_shell) {
  EXPECT_EQ(shell_words({"ls", "-l", "", "it's $x"}), R"(ls -l '' 'it'\''s $x')");
}

TEST(values, tell_snapshots_from_sessions_in_any_case) {
  EXPECT_EQ(parse_snapshot_id(" SNAP-0A1b\r\n").value(), "snap-0a1b");
  EXPECT_THAT(error_of(parse_snapshot_id("snappy")), HasSubstr("space history"));
  EXPECT_THAT(error_of(parse_exec({"Snap-0a1b", "ls"})), HasSubstr("not a session"));
}

TEST(history_tree, ends_with_the_line_that_leads_to_the_head) {
  EXPECT_THAT(tree_of({{"a", ""}, {"b", "a"}, {"c", "a"}, {"d", "c"}, {"e", "c"}, {"f", "d"}}, "b"),
              ElementsAre("o a", "├─o c", "│ ├─o e", "│ o d", "│ o f", "@ b"));
}

TEST(history_tree, sets_unrelated_trees_apart) {
  EXPECT_THAT(tree_of({{"a", ""}, {"b", "unlisted"}, {"c", "a"}}, ""),
              ElementsAre("o a", "o c", "", "o b"));
}

TEST(history_tree, keeps_a_long_chain_straight) {
  std::vector<std::pair<std::string, std::string>> chain;
  for (int number = 1; number <= 50'000; ++number) {
    chain.emplace_back(concat(number), concat(number - 1));
  }
  EXPECT_EQ(tree_of(chain, "50000").back(), "@ 50000");
}

TEST(message_reader, reads_a_stream_cut_anywhere) {
  const std::vector<std::string> paths{"/a", std::string(300, 'b'), "/c\xff"};
  const std::string stream = removals_of(paths);
  for (size_t cut = 0; cut <= stream.size(); ++cut) {
    message_reader<pb::Change> reader;
    std::vector<std::string> read;
    for (const std::string& piece : {stream.substr(0, cut), stream.substr(cut)}) {
      const std::vector<pb::Change> changes = reader.feed(piece).value();
      for (const pb::Change& change : changes) read.push_back(change.path());
    }
    EXPECT_EQ(read, paths) << cut;
    EXPECT_TRUE(reader.finish());
  }
}

TEST(message_reader, refuses_a_short_or_malformed_stream) {
  message_reader<pb::Change> reader;
  EXPECT_THAT(reader.feed(removals_of({"/abc"}).substr(0, 4)).value(), IsEmpty());
  EXPECT_FALSE(reader.finish());
  EXPECT_FALSE(message_reader<pb::Change>().feed("\x01\xff"));
}

TEST(output, gives_a_hostile_name_one_line) {
  pb::Change change;
  change.set_path("/x\nD /etc\x1b[2J");
  change.set_is_folder(true);
  EXPECT_EQ(text_line(change), "A /x\\x0aD /etc\\x1b[2J/\n");
  EXPECT_EQ(json_line(change), R"({"change":"added","path":"/x\nD /etc\u001b[2J/"})"
                               "\n");
}

TEST(harmless_text, keeps_only_lines_tabs_and_whole_characters) {
  const std::string raw = "+\té😀€\r\n\x1b]0;\xc2\x9b\n\xe2\x82";
  for (size_t cut = 0; cut <= raw.size(); ++cut) {
    harmless_text screen;
    std::string shown = screen.feed(raw.substr(0, cut));
    shown += screen.feed(raw.substr(cut));
    EXPECT_EQ(shown + screen.finish(), "+\té😀€\\x0d\n\\x1b]0;\\xc2\\x9b\n\\xe2\\x82") << cut;
  }
}

TEST(explain, speaks_only_where_the_status_is_not_enough) {
  pb::Exit exit;
  exit.set_reason(pb::Exit::SIGNALLED);
  EXPECT_THAT(explain(exit), IsEmpty());
  exit.mutable_out_of_memory()->set_limit_bytes(64 * mebibyte);
  exit.mutable_out_of_memory()->set_peak_bytes(63 * mebibyte);
  exit.set_reason(pb::Exit::TIMED_OUT);
  EXPECT_THAT(explain(exit, 90'000), ElementsAre(AllOf(HasSubstr("out of memory"),
                                                       HasSubstr("64 MiB"), HasSubstr("63 MiB")),
                                                 HasSubstr("timed out after 1m 30s")));
}

TEST(explain_denials, gives_words_that_a_shell_takes_as_one_rule) {
  pb::Exit exit;
  pb::Denial& denial = *exit.add_denials();
  denial.set_destination("a.test:443");
  denial.set_reason("no rule");
  denial.set_rule("GET a.test/$(x)'");
  denial.set_count(3);
  exit.add_denials()->set_destination("b.test:80");
  exit.mutable_denials(1)->set_reason("never allowed");
  EXPECT_THAT(
      explain_denials(exit, ""),
      ElementsAre(
          R"(denied a.test:443 (3 times): no rule; to allow it: --allow 'GET a.test/$(x)'\''')",
          "denied b.test:80: never allowed"));
  denial.set_rule("a.test");
  exit.set_denials_left_out(7);
  EXPECT_THAT(explain_denials(exit, "dev"),
              ElementsAre(AllOf(HasSubstr(": space allow dev a.test "),
                                testing::EndsWith(" --allow a.test")),
                          testing::_, "and 7 more denied; see space audit dev"));
}

TEST(network_options, reach_the_request) {
  const pb::Network network =
      parse_create({"--allow", "GET a.test/*", "--allow", "@web", "--policy", " p\n", "--secret",
                    "KEY", "--purpose", "ci"})
          .value()
          .network();
  EXPECT_THAT(network.rules(), ElementsAre("GET a.test/*", "@web"));
  EXPECT_THAT(network.policies(), ElementsAre("p"));
  EXPECT_THAT(network.secrets(), ElementsAre("KEY"));
  EXPECT_EQ(network.purpose(), "ci");
  EXPECT_THAT(error_of(parse_create({"--allow", "GET"})), HasSubstr("quote the whole rule"));
  EXPECT_THAT(error_of(parse_create({"--secret", "KEY=hunter2"})),
              AllOf(HasSubstr("stdin"), testing::Not(HasSubstr("hunter2"))));
}

TEST(rules_from, joins_unquoted_methods_to_their_host) {
  EXPECT_THAT(
      rules_from({"db", "get", "a.test/x", "GET,", "PROPFIND", "b.test", "PUT c.test\n"}).value(),
      ElementsAre("db", "get a.test/x", "GET,PROPFIND b.test", "PUT c.test"));
  EXPECT_THAT(error_of(rules_from({"a.test", "GET"})), HasSubstr("no host"));
}

TEST(compose_rules, narrows_each_host) {
  EXPECT_THAT(
      compose_rules({"a.test/", "http://b.test:81"}, {"GET", "PUT, HEAD"}, {"/x/*", "y"}).value(),
      ElementsAre("GET,PUT,HEAD a.test/x/*", "GET,PUT,HEAD a.test/y",
                  "GET,PUT,HEAD http://b.test:81/x/*", "GET,PUT,HEAD http://b.test:81/y"));
  EXPECT_THAT(compose_rules({" GET a.test/x "}, {}, {}).value(), ElementsAre("GET a.test/x"));
  EXPECT_THAT(error_of(compose_rules({}, {"GET"}, {})), HasSubstr("need a --host"));
  EXPECT_THAT(error_of(compose_rules({"a.test/x"}, {}, {"/y"})), HasSubstr("has a path"));
  EXPECT_THAT(error_of(compose_rules({"GET a.test"}, {"PUT"}, {})), HasSubstr("has methods"));
  // An unset variable must not widen the scope.
  EXPECT_THAT(error_of(compose_rules({"a.test"}, {""}, {})), HasSubstr("--method is empty"));
  EXPECT_THAT(error_of(compose_rules({"a.test"}, {}, {""})), HasSubstr("--path is empty"));
}

TEST(parse_ports, takes_one_or_two) {
  EXPECT_EQ(parse_ports(" 8000\n").value().local, 8000);
  EXPECT_EQ(parse_ports("65535:0").value().sandbox, 65535);
  EXPECT_EQ(parse_ports("65535:0").value().local, 0);
  for (const char* bad : {"", "0", "65536", "80:", ":80", "80:65536", "1:2:3", "http"}) {
    EXPECT_FALSE(parse_ports(bad)) << bad;
  }
}

TEST(parse_address, knows_a_socket_from_a_remote_node) {
  EXPECT_EQ(parse_address("UNIX:/run/A@b\n").value().path, "/run/A@b");
  EXPECT_EQ(parse_address(" TLS://Node.test:7443/\r\n").value().host_and_port(), "node.test:7443");
  EXPECT_EQ(parse_address("tls://[::1]:1").value().host, "::1");
  for (const char* bad : {"a.test:1", "https://a.test:1", "tls://a.test", "tls://:1", "tls://::1",
                          "tls://a.test:0", "tls://a.test:65536", "tls://a.test:1/x"}) {
    EXPECT_THAT(error_of(parse_address(bad)), HasSubstr("tls://HOST:PORT")) << bad;
  }
  EXPECT_THAT(error_of(parse_address("tls://hunter2@a.test:1")),
              testing::Not(HasSubstr("hunter2")));
}

TEST(expected_redirect, matches_only_the_return_from_its_own_login) {
  const auto expected =
      expected_redirect::of(
          "https://id.test/a?xstate=1&redirect_uri=http%3A%2F%2Flocalhost%3a8085%2Fback&state=s-1")
          .value();
  EXPECT_EQ(expected.port, 8085);
  EXPECT_EQ(expected.match("GET /back?code=c%2F&state=s%2D1 HTTP/1.1\r\n\r\n"),
            "code=c%2F&state=s%2D1");
  for (const char* stray : {"", "GET /favicon.ico HTTP/1.1\r\n", "GET /back?code=c HTTP/1.1\r\n",
                            "GET /back?state=s-2 HTTP/1.1\r\n", "GET /back?state=s-1% HTTP/1.1\r\n",
                            "GET /?state=s-1 HTTP/1.1\r\n", "POST /back?state=s-1 HTTP/1.1\r\n"}) {
    EXPECT_FALSE(expected.match(stray)) << stray;
  }
}

TEST(expected_redirect, is_on_loopback) {
  auto of = [](const char* uri) {
    return expected_redirect::of(concat("x?state=s&redirect_uri=", uri));
  };
  EXPECT_EQ(of("http://127.0.0.1").value().port, 80);
  EXPECT_EQ(of("http://127.0.0.1").value().path, "/");
  EXPECT_TRUE(of("http://[::1]:9/a").value().is_ipv6);
  for (const char* bad :
       {"", "https://127.0.0.1:9/", "http://localhost.test:9/", "http://127.0.0.1:x/"}) {
    EXPECT_THAT(error_of(of(bad)), HasSubstr("--device")) << bad;
  }
}

TEST(audit_records, keep_a_sandboxs_bytes_as_text_in_their_own_field) {
  pb::AuditRecord record;
  record.set_sequence(4);
  record.set_hash("\x01\xff");
  pb::Traffic& traffic = *record.mutable_traffic();
  traffic.set_scheme("https");
  traffic.set_host("a.test");
  traffic.set_port(443);
  traffic.set_method("GET");
  traffic.set_path("/\x1b[2J\n  rule=x\xff\x7f\xc2\x9b");
  traffic.set_rule("a.test");
  traffic.add_secrets("KEY");
  EXPECT_THAT(
      text_line(record),
      testing::EndsWith(
          R"(allowed    GET 'https://a.test/\x1b[2J\x0a  rule=x\xff\x7f\xc2\x9b'  rule=a.test  secrets=KEY)"
          "\n"));
  EXPECT_THAT(
      json_line(record),
      AllOf(HasSubstr(R"("kind":"traffic","verdict":"allowed")"), HasSubstr(R"("hash":"01ff")"),
            HasSubstr(R"("path":"/\u001b[2J\n  rule=x\ufffd\u007f\u009b")")));
}

TEST(audit_records, say_what_is_missing) {
  pb::AuditRecord record;
  EXPECT_THAT(text_line(record), HasSubstr("newer space"));
  record.mutable_gap()->set_records(12);
  EXPECT_THAT(text_line(record),
              AllOf(testing::StartsWith("---"), HasSubstr("12 records gave way")));
  record.mutable_command()->add_argv("sh");
  record.set_cut_bytes(2048);
  EXPECT_THAT(text_line(record), HasSubstr("sh  (2 KiB cut off)"));

  pb::AuditReport report;
  report.set_sessions(1);
  report.set_records(2);
  EXPECT_EQ(text_lines(report), "ok: 2 records of 1 session\n");
  report.add_faults("a\nok");
  EXPECT_EQ(text_lines(report), "fault: a\\x0aok\n1 fault: 2 records of 1 session\n");
}

}  // namespace
}  // namespace space::cli
