#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <cstdlib>

#include "runtime/cli/describe.hpp"
#include "runtime/cli/foreground.hpp"
#include "runtime/cli/json.hpp"
#include "runtime/cli/options.hpp"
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

}  // namespace
}  // namespace space::cli
