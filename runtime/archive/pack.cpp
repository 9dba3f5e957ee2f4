#include "runtime/archive/pack.hpp"

#include "runtime/archive/packer.hpp"
#include "runtime/os/text.hpp"

namespace space::archive {

result<os::unique_fd> open_for_packing(const std::string& path, uint64_t resolve) {
  os::unique_fd top = SPACE_TRY(os::open_at(AT_FDCWD, path, read_flags, 0, resolve));
  struct stat status{};
  SPACE_SYS(::fstat(top.get(), &status), "examine ", path);
  if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) return top;
  return fail(code::INVALID, in_quotes(path), " is neither a regular file nor a folder");
}

result<> pack(int top, const sink& output, const pack_options& options) {
  struct stat status{};
  SPACE_SYS(::fstat(top, &status), "examine ", options.shown_root);
  packer out(output, options);
  if (S_ISDIR(status.st_mode)) {
    SPACE_TRY(walk(top, "", options.shown_root, [&](const tree_entry& entry) -> result<step> {
      SPACE_TRY(out.add(entry));
      return step::enter;
    }));
  } else {
    const result<> added =
        status.st_size == 0 ? out.add_unsized("", top, status) : out.add_contents("", top, status);
    if (!added) return within(added.error(), in_quotes(options.shown_root));
  }
  return out.finish();
}

}  // namespace space::archive
