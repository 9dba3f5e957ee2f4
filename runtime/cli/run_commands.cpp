// The subcommands that make a session: run and create.
#include "runtime/cli/console.hpp"
#include "runtime/cli/copying.hpp"
#include "runtime/cli/describe.hpp"
#include "runtime/cli/foreground.hpp"
#include "runtime/cli/options.hpp"
#include "runtime/cli/subcommands.hpp"

namespace space::cli {
namespace {

struct run_plan {
  pb::CreateSession session;
  std::vector<copy_paths> copies_in;
  pb::Exec command;
  std::vector<copy_paths> copies_out;
  bool keep = false;
  bool force = false;
};

pb::Lifetime lifetime_of(const run_plan& plan) {
  if (plan.keep) return pb::UNTIL_REMOVED;
  if (plan.command.has_terminal() || !plan.copies_out.empty()) return pb::A_DAY_AFTER_CLIENT;
  return pb::WITH_CLIENT;
}

result<run_plan> plan_run(const invocation& call) {
  command_line line(call, "[OPTIONS] [--] COMMAND [ARGUMENTS]",
                    "space run -- python3 -c 'print(6 * 7)'\n"
                    "space run --copy .:/src -w /src -- python3 -m unittest\n"
                    "space run --copy .:/src --copy-out /src/dist:dist -w /src -- make\n"
                    "space run --memory 512M --timeout 30s -- python3 - < script.py\n"
                    "space run --allow 'GET example.com/docs/*' --secret API_KEY -- ./agent\n"
                    "space run -t -- bash");
  run_plan plan;
  session_options session(line);
  exec_options exec(line);
  std::vector<std::string> copies_out;
  std::vector<std::string> argv;
  line.option("--copy-out", "SRC:DST", copies_out, "Copy out at the end, even after a failure");
  line.flag("--force", plan.force, "Let --copy-out write git hooks and config, and undo edits");
  line.flag("--keep", plan.keep, "Keep the session, and print its id on stderr");
  line.program(argv);
  SPACE_TRY(line.parse());

  plan.session = SPACE_TRY(session.request());
  plan.copies_in = SPACE_TRY(session.copies());
  plan.command = SPACE_TRY(exec.request(argv, {}, plan.session.defaults()));
  for (const std::string& word : copies_out) {
    plan.copies_out.push_back(SPACE_TRY(for_option("--copy-out", parse_copy_out(word))));
  }
  plan.session.set_program(argv.front());
  plan.session.set_lifetime(lifetime_of(plan));
  return plan;
}

/// Tries every copy. If one fails, keeps the session and says how to get the files.
bool copy_results_out(client& node, const std::string& id, const run_plan& plan,
                      const copy_options& options) {
  std::vector<std::string> retries;
  for (const copy_paths& paths : plan.copies_out) {
    const result<> copied =
        copy_with_progress(node, id, copy_direction::out, paths, options, copy_mode::exact);
    if (copied) continue;
    say("--copy-out: " + copied.error().message);
    retries.push_back(shell_words({"space", "cp", concat(id, ':', paths.sandbox), paths.host}));
  }
  if (retries.empty()) return true;
  const result<> kept = node.keep(id);
  if (!kept && kept.error().code == code::NOT_FOUND) return false;
  say(concat("session ", id, kept ? " is kept" : " stays for a day", "; 'space rm ", id,
             "' removes it"));
  for (const std::string& retry : retries) say("get the files with: " + retry);
  return false;
}

}  // namespace

exit_status run_main(const invocation& call) {
  const run_plan plan = SPACE_TRY(plan_run(call));
  client node = SPACE_TRY(client::connect());
  copy_options outwards{.force = plan.force};
  if (!plan.copies_in.empty()) outwards.unchanged_since = std::chrono::system_clock::now();
  const std::string id = SPACE_TRY(create_with_files(node, plan.session, plan.copies_in));
  if (plan.keep) say("keeping session " + id);

  const result<relay_end> end =
      run_in_foreground(node, id, plan.command, plan.keep, {.detach_on_hangup = true});
  if (!end) say(end.error().message);
  if (end && end->detached) return end->status;
  if (!copy_results_out(node, id, plan, outwards)) return own_error_status;
  // The others end with our connection. If this fails, the command's status still stands.
  if (plan.session.lifetime() == pb::A_DAY_AFTER_CLIENT) std::ignore = node.remove(id);
  return end ? final_status(*end) : own_error_status;
}

exit_status create_main(const invocation& call) {
  command_line line(call, "[OPTIONS]",
                    "id=$(space create --ttl 2h)\n"
                    "space create --name dev --copy .:/src -w /src -e CI=1");
  session_options session(line);
  SPACE_TRY(line.parse());
  const pb::CreateSession request = SPACE_TRY(session.request());
  const std::vector<copy_paths> copies = SPACE_TRY(session.copies());

  client node = SPACE_TRY(client::connect());
  return print(SPACE_TRY(create_with_files(node, request, copies)) + '\n');
}

}  // namespace space::cli
