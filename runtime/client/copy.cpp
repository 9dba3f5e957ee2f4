#include "runtime/client/copy.hpp"

#include "runtime/archive/pack.hpp"
#include "runtime/archive/placement.hpp"
#include "runtime/client/copy_secrets.hpp"
#include "runtime/client/copy_staging.hpp"
#include "runtime/client/copy_transfer.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

using archive::entry_kind;

void report_progress(const copy_options& options, uint64_t done, uint64_t total) {
  if (options.on_progress) options.on_progress(total == 0 ? done : std::min(done, total), total);
}

result<> send_tree(int top, const std::string& host_path, transfer& upload,
                   const copy_options& options) {
  struct stat status{};
  SPACE_SYS(::fstat(top, &status), "examine ", host_path);
  const uint64_t total = S_ISREG(status.st_mode) ? status.st_size : 0;

  archive::pack_options packing{.shown_root = host_path, .on_skipped = options.on_left_out};
  secret_finder secrets(host_path);
  if (options.leave_out_secrets) {
    packing.leave_out = [&](const archive::tree_entry& file, int fd) {
      const auto kind = secrets.untracked_secret(file, fd);
      if (kind && options.on_left_out) {
        options.on_left_out(concat("left out ", printable(archive::join(host_path, file.path)),
                                   ": ", *kind, " that git does not track"));
      }
      return kind.has_value();
    };
  }
  uint64_t sent = 0;
  const auto send = [&](std::string_view data) {
    report_progress(options, sent += data.size(), total);
    return upload.write(data);
  };
  return archive::pack(top, send, packing);
}

result<> upload(client& node, const std::string& session, const std::string& host_path,
                const std::string& sandbox_path, const copy_options& options, copy_mode mode) {
  const os::unique_fd top = SPACE_TRY(archive::open_for_packing(host_path));
  transfer upload = SPACE_TRY(
      transfer::start(node, session, pb::Transfer::UPLOAD,
                      {host_path, sandbox_path, mode == copy_mode::exact ? "exact" : "like-cp"}));
  return upload.finish_upload(send_tree(top.get(), host_path, upload, options));
}

result<> receive_tree(transfer& download, const archive::copy_request& request,
                      const copy_options& options) {
  uint64_t received = 0;
  uint64_t total = 0;
  const auto count = [&](std::string_view block) {
    report_progress(options, received += block.size(), total);
    return result<>();
  };
  archive::reader input(archive::observe([&download] { return download.read(); }, count));
  const auto top = SPACE_TRY(input.peek());
  if (!top || top->path.find_first_not_of("./") != std::string::npos ||
      (top->kind != entry_kind::file && top->kind != entry_kind::folder)) {
    return fail(code::PROTOCOL, "the sandbox sent neither a file nor a folder");
  }
  total = top->size;

  archive::copy_request resolved = request;
  resolved.is_folder = top->kind == entry_kind::folder;
  const archive::placement place = SPACE_TRY(archive::place(resolved));
  const auto confirm = [&download] { return download.finish(); };
  return unpack_staged(input, place, options.force, confirm, options.unchanged_since);
}

result<> download(client& node, const std::string& session, const std::string& sandbox_path,
                  const std::string& host_path, const copy_options& options, copy_mode mode) {
  const held_signals held;
  transfer download =
      SPACE_TRY(transfer::start(node, session, pb::Transfer::DOWNLOAD, {sandbox_path}));
  download.give_up_on(held);
  SPACE_TRY(receive_tree(
      download,
      {.source = sandbox_path, .destination = host_path, .is_exact = mode == copy_mode::exact},
      options));
  if (options.on_left_out) {
    for (const std::string& line : download.remarks()) options.on_left_out(line);
  }
  return {};
}

/// Messages name files, and a sandbox chooses those names.
error made_printable(error cause) {
  cause.message = printable(cause.message);
  return cause;
}

}  // namespace

result<> copy_in(client& node, const std::string& session, const std::string& host_path,
                 const std::string& sandbox_path, const copy_options& options, copy_mode mode) {
  return upload(node, session, host_path, sandbox_path, options, mode).map_error(made_printable);
}

result<> copy_out(client& node, const std::string& session, const std::string& sandbox_path,
                  const std::string& host_path, const copy_options& options, copy_mode mode) {
  return download(node, session, sandbox_path, host_path, options, mode).map_error(made_printable);
}

}  // namespace space
