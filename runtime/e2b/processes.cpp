#include "runtime/e2b/processes.hpp"

#include <csignal>

#include "runtime/e2b/rpc.hpp"
#include "runtime/egress/encodings.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/os/text.hpp"

namespace space::e2b {
namespace {

// ---- Finding a process ----

/// The guest keeps for us what a list of processes shows, as far as there is room.
result<std::string> tag_for(const fields& asked, const fields& process, bool takes_input) {
  json kept{{"stdin", takes_input}};
  if (asked.has("tag")) kept["tag"] = SPACE_TRY(asked.text("tag"));
  std::string tag = as_text(kept);
  const auto add_if_room = [&](const char* name, json value) {
    kept[name] = std::move(value);
    if (std::string longer = as_text(kept); longer.size() <= max_tag_bytes) tag = std::move(longer);
  };
  if (process.has("cwd")) add_if_room("cwd", SPACE_TRY(process.text("cwd")));
  add_if_room("envs", SPACE_TRY(process.table("envs")));
  return tag;
}

fields kept_for(const pb::Process& process) {
  auto kept = fields::parse(process.tag());
  return kept ? *kept : *fields::parse("");
}

result<std::vector<pb::Process>> running_processes(sandbox_context& at) {
  pb::GuestRequest request;
  request.mutable_list_processes();
  const pb::Reply all = SPACE_TRY(at.node.call(at.session.id(), std::move(request)));
  std::vector<pb::Process> running;
  for (const pb::Process& each : all.processes().processes()) {
    if (!each.has_exit() && each.pid() != 0) running.push_back(each);
  }
  return running;
}

result<pb::Process> chosen_process(sandbox_context& at, const fields& asked) {
  const fields selector = SPACE_TRY(asked.object("process"));
  const auto pid = static_cast<int64_t>(SPACE_TRY(selector.number("pid", UINT32_MAX)));
  const std::string tag = SPACE_TRY(selector.text("tag"));
  for (pb::Process& each : SPACE_TRY(running_processes(at))) {
    if (tag.empty() ? each.pid() == pid : kept_for(each).text("tag").value_or("") == tag)
      return std::move(each);
  }
  return fail(code::NOT_FOUND, "no command runs with the ",
              tag.empty() ? concat("pid ", pid) : "tag " + in_quotes(tag));
}

/// From the present end of its output.
result<command> take_control(sandbox_context& at, const pb::Process& process) {
  pb::GuestRequest request;
  request.mutable_attach()->set_process(process.id());
  request.mutable_attach()->set_mode(pb::Attach::CONTROL);
  request.mutable_attach()->set_offset(process.output_bytes());
  command control = SPACE_TRY(at.node.open(at.session.id(), std::move(request)));
  while (!control.started() && !control.reply()) SPACE_TRY(at.node.wait({&control}));
  return control;
}

// ---- Output ----

std::string data_event(std::string_view name, std::string_view data) {
  return concat(R"({"event":{"data":{")", name, R"(":")", egress::to_base64(data), R"("}}})");
}

json end_event(const pb::Exit& exit) {
  const bool exited = exit.reason() == pb::Exit::EXITED;
  const std::string status =
      exited ? concat("exit status ", exit.status()) : concat("signal ", exit.signal());
  json end{{"exitCode", exited ? exit.status() : -1}, {"exited", exited}, {"status", status}};
  if (exit.status() != 0) {
    std::string why = status;
    if (exit.has_out_of_memory())
      why += "; out of memory, at a limit of " + format_size(exit.out_of_memory().limit_bytes());
    for (const pb::Denial& denial : exit.denials())
      why += concat("; denied ", denial.destination(), ": ", denial.reason());
    end["error"] = why;
  }
  json message;
  message["event"]["end"] = std::move(end);
  return message;
}

result<> relay_events(sandbox_context& at, command& running, int32_t pid, bool has_terminal) {
  send_message(at.http, concat(R"({"event":{"start":{"pid":)", static_cast<uint32_t>(pid), "}}}"));
  const char* output_name = has_terminal ? "pty" : "stdout";
  const char* errors_name = has_terminal ? "pty" : "stderr";
  running.on_notice([&http = at.http, errors_name](const std::string& text) {
    send_message(http, data_event(errors_name, concat("space: ", printable(text), '\n')));
  });
  for (;;) {
    while (const auto chunk = running.take_output()) {
      send_message(at.http,
                   data_event(chunk->channel == channel::errors ? errors_name : output_name,
                              chunk->data.view()));
    }
    if (running.reply()) break;
    SPACE_TRY(await_news(at, running, R"({"event":{"keepalive":{}}})"));
  }
  const pb::Exit& exit = running.reply()->exit();
  if (exit.reason() == pb::Exit::TIMED_OUT)
    return failure(error{code::LIMIT, "the command was killed at its timeout", ETIME});
  if (!exit.message().empty()) return fail(code::INVALID, exit.message());
  send_message(at.http, as_text(end_event(exit)));
  return end_stream(at.http);
}

// ---- Starting and joining ----

result<pb::Terminal> terminal_in(const fields& asked) {
  const fields size = SPACE_TRY(SPACE_TRY(asked.object("pty")).object("size"));
  pb::Terminal terminal;
  terminal.set_rows(SPACE_TRY(size.number("rows", UINT16_MAX)));
  terminal.set_columns(SPACE_TRY(size.number("cols", UINT16_MAX)));
  return terminal;
}

result<pb::Exec> plan_command(const sandbox_context& at, const fields& asked) {
  const fields process = SPACE_TRY(asked.object("process"));
  const bool takes_input = asked.has("pty") || SPACE_TRY(asked.flag("stdin", true));
  pb::Exec request;
  request.add_argv(SPACE_TRY(process.text("cmd")));
  if (request.argv(0).empty()) return fail(code::INVALID, "process.cmd is required");
  for (const std::string& word : SPACE_TRY(process.texts("args"))) request.add_argv(word);
  *request.mutable_settings() = SPACE_TRY(process.variables("envs"));
  request.mutable_settings()->set_user(at.user);
  request.mutable_settings()->set_workdir(at.resolve(SPACE_TRY(process.text("cwd"))));
  if (asked.has("pty")) *request.mutable_terminal() = SPACE_TRY(terminal_in(asked));
  if (const std::string_view timeout = at.http.header("Connect-Timeout-Ms"); !timeout.empty()) {
    const auto milliseconds = to_number(timeout);
    if (!milliseconds) return fail(code::INVALID, "Connect-Timeout-Ms must be a number");
    request.set_timeout_ms(*milliseconds);
  }
  request.set_no_input(!takes_input);
  request.set_detach(takes_input);  // So that its input stays open when this client has gone.
  request.set_tag(SPACE_TRY(tag_for(asked, process, takes_input)));
  request.set_awaits_pid(true);
  return request;
}

result<> start_process(sandbox_context& at, const fields& asked, body_reader& /*rest*/) {
  command running = SPACE_TRY(at.node.exec(at.session.id(), SPACE_TRY(plan_command(at, asked))));
  const auto so_far = [&running] { return running.started().value_or(pb::Started()); };
  while (so_far().pid() == 0 && !running.reply()) SPACE_TRY(at.node.wait({&running}));
  if (running.reply() && !running.reply()->exit().message().empty())
    return fail(code::INVALID, running.reply()->exit().message());
  return relay_events(at, running, so_far().pid(), so_far().terminal());
}

result<> join_process(sandbox_context& at, const fields& asked, body_reader& /*rest*/) {
  const pb::Process process = SPACE_TRY(chosen_process(at, asked));
  command control = SPACE_TRY(take_control(at, process));
  return relay_events(at, control, process.pid(), process.terminal());
}

result<> list_processes(sandbox_context& at, const fields& /*asked*/, body_reader& /*rest*/) {
  json listed = json::array();
  for (const pb::Process& process : SPACE_TRY(running_processes(at))) {
    if (process.argv().empty()) continue;
    const fields kept = kept_for(process);
    json& shown = listed.emplace_back();
    shown["pid"] = static_cast<uint32_t>(process.pid());
    if (kept.has_text("tag")) shown["tag"] = *kept.text("tag");
    json& config = shown["config"];
    config["cmd"] = process.argv(0);
    config["args"] = std::vector<std::string>(process.argv().begin() + 1, process.argv().end());
    config["envs"] = kept.table("envs").value_or(text_table());
    if (kept.has_text("cwd")) config["cwd"] = *kept.text("cwd");
  }
  return at.http.reply(200, {{"processes", listed}});
}

// ---- Input and signals ----

/// Has control of the process for as long as `act` takes.
result<> act_on(sandbox_context& at, const pb::Process& process,
                const std::function<result<>(command&)>& act) {
  {
    command control = SPACE_TRY(take_control(at, process));
    SPACE_TRY(act(control));
  }
  // Its reply comes after the guest has all that went before, so no later request can overtake.
  SPACE_TRY(running_processes(at));
  return {};
}

result<pb::Process> listening_process(sandbox_context& at, const fields& asked) {
  pb::Process process = SPACE_TRY(chosen_process(at, asked));
  if (kept_for(process).flag("stdin", true).value_or(true)) return process;
  return fail(code::INVALID, "the command was not started with stdin");
}

result<> give_input(sandbox_context& at, command& control, const fields& message) {
  const fields input = SPACE_TRY(message.object("input"));
  const auto data = egress::from_base64(SPACE_TRY(input.text(input.has("pty") ? "pty" : "stdin")));
  if (!data) return fail(code::INVALID, "the input is not base64");
  for (std::string_view rest = *data;;) {
    while (control.take_output()) {
    }
    control.offer_input(rest);
    if (rest.empty()) return {};
    if (control.reply()) return fail(code::NOT_FOUND, "the command has ended");
    SPACE_TRY(at.node.wait({&control}));
  }
}

result<> send_input(sandbox_context& at, const fields& asked, body_reader& /*rest*/) {
  const pb::Process process = SPACE_TRY(listening_process(at, asked));
  SPACE_TRY(act_on(at, process, [&](command& control) { return give_input(at, control, asked); }));
  return at.http.reply(200, json::object());
}

// It does not keep control while it waits for a message: the output would wait too.
result<> stream_input(sandbox_context& at, const fields& asked, body_reader& rest) {
  const fields start = SPACE_TRY(asked.object("start"));
  SPACE_TRY(listening_process(at, start));
  while (const std::optional<fields> message = SPACE_TRY(read_message(rest))) {
    if (!message->has("data")) continue;
    const fields data = SPACE_TRY(message->object("data"));
    const pb::Process process = SPACE_TRY(listening_process(at, start));
    SPACE_TRY(act_on(at, process, [&](command& control) { return give_input(at, control, data); }));
  }
  send_message(at.http, "{}");
  return end_stream(at.http);
}

result<> send_event(sandbox_context& at, const fields& asked, const pb::Event& event) {
  const pb::Process process = SPACE_TRY(chosen_process(at, asked));
  SPACE_TRY(act_on(at, process, [&](command& control) {
    control.send(event);
    return result<>();
  }));
  return at.http.reply(200, json::object());
}

result<> close_input(sandbox_context& at, const fields& asked, body_reader& /*rest*/) {
  pb::Event event;
  event.mutable_end_input();
  return send_event(at, asked, event);
}

result<> resize_terminal(sandbox_context& at, const fields& asked, body_reader& /*rest*/) {
  pb::Event event;
  if (asked.has("pty")) *event.mutable_resize() = SPACE_TRY(terminal_in(asked));
  return send_event(at, asked, event);
}

result<int> signal_in(const fields& asked) {
  const std::string name = asked.text("signal").value_or("");
  const uint64_t number = asked.number("signal", SIGTERM).value_or(0);
  if (name == "SIGNAL_SIGKILL" || number == SIGKILL) return SIGKILL;
  if (name == "SIGNAL_SIGTERM" || number == SIGTERM) return SIGTERM;
  return fail(code::INVALID, "signal must be SIGNAL_SIGTERM or SIGNAL_SIGKILL");
}

result<> send_signal(sandbox_context& at, const fields& asked, body_reader& /*rest*/) {
  pb::GuestRequest request;
  request.mutable_kill()->set_signal(SPACE_TRY(signal_in(asked)));
  request.mutable_kill()->set_process(SPACE_TRY(chosen_process(at, asked)).id());
  SPACE_TRY(at.node.call(at.session.id(), std::move(request)));
  return at.http.reply(200, json::object());
}

}  // namespace

result<> serve_processes(sandbox_context& at) {
  using enum rpc_method::shape;
  static constexpr auto methods = std::to_array<rpc_method>({
      {"/process.Process/Start", streams_out, start_process},
      {"/process.Process/Connect", streams_out, join_process},
      {"/process.Process/List", unary, list_processes},
      {"/process.Process/SendInput", unary, send_input},
      {"/process.Process/StreamInput", streams_in, stream_input},
      {"/process.Process/CloseStdin", unary, close_input},
      {"/process.Process/Update", unary, resize_terminal},
      {"/process.Process/SendSignal", unary, send_signal},
  });
  return serve_rpc(at, methods);
}

}  // namespace space::e2b
