#include "runtime/e2b/code_interpreter.hpp"

#include "runtime/e2b/file_job.hpp"
#include "runtime/e2b/kernel_source.hpp"
#include "runtime/e2b/ports.hpp"
#include "runtime/os/text.hpp"

namespace space::e2b {
namespace {

/// Two requests may do this at once, so each has a folder of its own. One kernel gets the port.
result<> start_kernel(sandbox_context& at) {
  constexpr size_t max_complaint_bytes = 2000;
  const std::string folder = "/tmp/.space-kernel-" + random_hex(8);
  for (const source_file& file : kernel_source()) {
    const std::vector<std::string> words{"write", concat(folder, '/', file.name), "user."};
    file_job job = SPACE_TRY(file_job::start(at, words, true));
    SPACE_TRY(job.write(file.text));
    SPACE_TRY(job.finish());
  }
  pb::Exec request;
  request.add_argv("python3");
  request.add_argv(folder + "/space_kernel.py");
  request.add_argv(concat(kernel_port));
  request.mutable_settings()->set_workdir(at.resolve(""));
  request.set_no_input(true);
  command starter = SPACE_TRY(at.node.exec(at.session.id(), std::move(request)));
  std::string complaint;
  while (!starter.reply()) {
    SPACE_TRY(at.node.wait({&starter}));
    while (const auto chunk = starter.take_output())
      complaint += chunk->data.view().substr(0, max_complaint_bytes - complaint.size());
  }
  const pb::Exit& exit = starter.reply()->exit();
  if (exit.status() == 0) return {};
  SPACE_TRY(file_job::run(at, {"remove", folder}));
  return fail(code::UNSUPPORTED,
              "running code needs Python 3.8 or later in the template: ", exit.message(),
              trim(complaint));
}

}  // namespace

result<> serve_code(sandbox_context& at) {
  const std::string body = SPACE_TRY(at.http.whole_body());
  result<> served = forward_to_port(at, kernel_port, body);
  if (served || served.error().system_error != ECONNREFUSED) return served;
  SPACE_TRY(start_kernel(at));
  return forward_to_port(at, kernel_port, body);
}

}  // namespace space::e2b
