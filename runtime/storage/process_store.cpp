#include "runtime/storage/process_store.hpp"

#include <sys/stat.h>

#include <cstdio>

#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"
#include "runtime/storage/subvolumes.hpp"

namespace space::storage {
namespace {

constexpr const char* facts_name = "kernel-facts";
constexpr const char* draft_ending = ".new";

/// A link in it has no data of its own.
result<> for_each_file(int folder, const std::function<result<>(int)>& work) {
  for (const std::string& name : SPACE_TRY(os::list_folder(folder))) {
    const auto file = os::open_at(folder, name, O_RDONLY | O_NOFOLLOW);
    if (!file && file.error().system_error != ELOOP) return failure(file.error());
    if (file) SPACE_TRY(work(file->get()));
  }
  return {};
}

result<> remove_flat_folder(int parent, const std::string& name) {
  if (!os::exists(parent, name)) return {};
  for (const std::string& file : SPACE_TRY(os::list_folder(parent, name)))
    ::unlinkat(parent, concat(name, '/', file).c_str(), 0);
  if (::unlinkat(parent, name.c_str(), AT_REMOVEDIR) == 0 || errno == ENOENT) return {};
  return os::fail_errno("delete saved processes");
}

}  // namespace

result<std::string> read_program(int folder, const std::string& path) {
  const auto file = SPACE_TRY(os::open_at(folder, path, O_RDONLY));
  std::string program(SPACE_SYS(::lseek(file.get(), 0, SEEK_END), "measure ", path), '\0');
  if (SPACE_SYS(::pread(file.get(), program.data(), program.size(), 0), "read ", path) !=
      std::ssize(program))
    return fail(code::INTERNAL, "read ", path, ": it ends early");
  return program;
}

result<process_store> process_store::open(int pool_root) {
  SPACE_TRY(os::make_folder(pool_root, "processes", 0700));
  process_store opened;
  opened.folder_ = SPACE_TRY(os::open_at(pool_root, "processes", O_RDONLY | O_DIRECTORY));
  return opened;
}

result<> process_store::sweep(
    int snapshots, const std::function<result<>(const std::string&)>& delete_snapshot) const {
  for (const std::string& name : SPACE_TRY(os::list_folder(folder_.get()))) {
    const std::string snapshot = name.substr(0, name.find('.'));
    if (!is_hex(snapshot)) {
      ::unlinkat(folder_.get(), name.c_str(), 0);
    } else if (name != snapshot || !os::exists(snapshots, snapshot)) {
      SPACE_TRY(delete_snapshot(snapshot));
    }
  }
  return {};
}

// CRIU reads the images as the sandbox's root.
result<os::unique_fd> process_store::begin_draft(const std::string& snapshot) const {
  const std::string name = snapshot + draft_ending;
  SPACE_SYS(::mkdirat(folder_.get(), name.c_str(), 0700), "make room for the processes");
  auto draft = SPACE_TRY(os::open_at(folder_.get(), name, O_RDONLY | O_DIRECTORY));
  SPACE_SYS(::fchmod(draft.get(), 0755), "open up the folder of the processes");
  return draft;
}

result<> process_store::put(const char* name, std::string_view contents, int also_in) const {
  const std::string draft = concat(name, '.', random_hex(16));
  const auto file = SPACE_TRY(os::open_at(folder_.get(), draft, O_WRONLY | O_CREAT | O_EXCL, 0600));
  SPACE_TRY(os::write_all(file.get(), contents));
  if (also_in >= 0)
    SPACE_SYS(::linkat(folder_.get(), draft.c_str(), also_in, name, 0), "link ", name);
  SPACE_SYS(::renameat(folder_.get(), draft.c_str(), folder_.get(), name), "replace ", name);
  return {};
}

// Linked first and compared after, since another lane may replace it at any time.
result<> process_store::add_guest(int draft, std::string_view program) const {
  if (::linkat(folder_.get(), guest_name, draft, guest_name, 0) == 0) {
    if (SPACE_TRY(read_program(draft, guest_name)) == program) return {};
    SPACE_SYS(::unlinkat(draft, guest_name, 0), "unlink another guest");
  }
  return put(guest_name, program, draft);
}

result<> process_store::share(const std::string& snapshot, int draft) const {
  const auto source = SPACE_TRY(find(snapshot));
  for (const std::string& name : SPACE_TRY(os::list_folder(source.get())))
    SPACE_SYS(::linkat(source.get(), name.c_str(), draft, name.c_str(), 0), "link ", name);
  return {};
}

void process_store::start_flush(int draft) {
  std::ignore = for_each_file(draft, [](int file) {
    ::sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE);
    return result<>();
  });
}

// There are dozens of files. After one commit, an fsync of each has little or nothing left to do.
result<> process_store::publish(const std::string& snapshot) const {
  const std::string name = snapshot + draft_ending;
  const auto draft = SPACE_TRY(os::open_at(folder_.get(), name, O_RDONLY | O_DIRECTORY));
  start_flush(draft.get());
  SPACE_TRY(for_each_file(draft.get(), [](int file) -> result<> {
    SPACE_SYS(::sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE), "write the processes");
    return {};
  }));
  SPACE_TRY(commit(folder_.get()));
  SPACE_TRY(for_each_file(draft.get(), [](int file) -> result<> {
    SPACE_SYS(::fsync(file), "flush the processes");
    return {};
  }));
  SPACE_SYS(::renameat(folder_.get(), name.c_str(), folder_.get(), snapshot.c_str()),
            "keep the processes");
  SPACE_SYS(::fsync(draft.get()), "flush the processes");
  return {};
}

result<os::unique_fd> process_store::find(const std::string& snapshot) const {
  if (!os::exists(folder_.get(), snapshot))
    return fail(code::NOT_FOUND, "the saved processes are gone");
  return os::open_at(folder_.get(), snapshot, O_RDONLY | O_DIRECTORY);
}

result<> process_store::remove(const std::string& snapshot) const {
  SPACE_TRY(remove_flat_folder(folder_.get(), snapshot + draft_ending));
  return remove_flat_folder(folder_.get(), snapshot);
}

std::string process_store::kernel_facts() const {
  return os::read_file(folder_.get(), facts_name).value_or("");
}

void process_store::keep_kernel_facts(std::string_view facts) const {
  std::ignore = put(facts_name, facts);  // They only save time.
}

}  // namespace space::storage
