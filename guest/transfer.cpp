#include "guest/transfer.hpp"

#include <cstdlib>
#include <vector>

#include "guest/file_operations.hpp"
#include "guest/port_relay.hpp"
#include "runtime/archive/pack.hpp"
#include "runtime/archive/placement.hpp"
#include "runtime/archive/unpack.hpp"
#include "runtime/os/text.hpp"

namespace space::guest {
namespace {

void say(const std::string& line) {
  // There is nowhere else to report that this failed.
  std::ignore = os::write_all(STDERR_FILENO, printable(line) + '\n');
}

/// Fewer, larger reads and writes. The default size works too.
void widen_pipe(int fd) { ::fcntl(fd, F_SETPIPE_SZ, 1 << 20); }

result<archive::ownership> session_user() {
  const char* text = std::getenv("SPACE_OWNER");
  const auto ids = split(text == nullptr ? "" : text, ":");
  const auto user = ids.size() == 2 ? to_number<uid_t>(ids[0]) : std::nullopt;
  const auto group = ids.size() == 2 ? to_number<gid_t>(ids[1]) : std::nullopt;
  if (!user || !group) return fail(code::INVALID, "$SPACE_OWNER is not UID:GID");
  return archive::ownership{*user, *group};
}

result<> upload(const std::string& host_path, const std::string& destination, bool is_exact) {
  const archive::ownership owner = SPACE_TRY(session_user());
  widen_pipe(STDIN_FILENO);
  archive::reader input(archive::read_from(STDIN_FILENO));
  const auto top = SPACE_TRY(input.peek());
  if (!top) return fail(code::INVALID, "nothing was sent");

  const archive::placement place =
      SPACE_TRY(archive::place({.source = host_path,
                                .destination = destination,
                                .is_folder = top->kind == archive::entry_kind::folder,
                                .is_exact = is_exact,
                                .is_in_sandbox = true,
                                .owner = owner}));
  archive::unpacker files(place.folder.get(), {.shown_root = place.folder_path,
                                               .top = place.name,
                                               .link_policy = archive::links::follow,
                                               .owner = owner});
  SPACE_TRY(files.unpack(input));
  return files.finish(place.folder.get());
}

result<> apply_layer() {
  const os::unique_fd root = SPACE_TRY(os::open_at(AT_FDCWD, "/", O_RDONLY | O_DIRECTORY));
  widen_pipe(STDIN_FILENO);
  const archive::source stream = archive::read_from(STDIN_FILENO);
  archive::reader input(std::cref(stream));
  archive::unpacker files(root.get(), {.shown_root = "/", .is_image = true});
  SPACE_TRY(files.unpack_layer(input));
  SPACE_TRY(files.finish(root.get()));
  // The client sends any padding too, since its digest covers that.
  return archive::drain(stream);
}

result<> download(const std::string& path) {
  const os::unique_fd top = SPACE_TRY(archive::open_for_packing(path, RESOLVE_NO_MAGICLINKS));
  widen_pipe(STDOUT_FILENO);
  const auto output = [](std::string_view data) { return os::write_all(STDOUT_FILENO, data); };
  return archive::pack(top.get(), output,
                       {.shown_root = path, .on_skipped = say, .output_pipe = STDOUT_FILENO});
}

result<> transfer(const std::vector<std::string>& words) {
  if (words.size() == 4 && words[0] == "upload") {
    return upload(words[1], words[2], words[3] == "exact");
  }
  if (words.size() == 2 && words[0] == "upload" && words[1] == "layer") return apply_layer();
  if (words.size() == 2 && words[0] == "download") return download(words[1]);
  if (words.size() == 3 && words[0] == "connect" && words[1] == "port") {
    if (const auto port = to_number<uint16_t>(words[2])) return relay_port(*port);
  }
  return fail(code::UNSUPPORTED, "this sandbox's guest does not know that kind of transfer");
}

}  // namespace

int transfer_main(std::span<char* const> arguments) {
  const std::vector<std::string> words(arguments.begin(), arguments.end());
  if (const auto owner = session_user(); owner && words[0] == "files")
    return operate_on_files(std::span(words).subspan(1), *owner);
  const result<> outcome = transfer(words);
  if (outcome) return 0;
  const error& cause = outcome.error();
  say(cause.system_error == ELOOP ? cause.message + ", or a magic link under /proc"
                                  : cause.message);
  return 1;
}

}  // namespace space::guest
