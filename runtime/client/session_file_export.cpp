#include <cstdio>

#include "runtime/archive/compress.hpp"
#include "runtime/archive/unpack.hpp"
#include "runtime/client/bulk_memory.hpp"
#include "runtime/client/copy_transfer.hpp"
#include "runtime/client/digest.hpp"
#include "runtime/client/session_file.hpp"
#include "runtime/client/session_file_format.hpp"
#include "runtime/client/snapshot_stream.hpp"

namespace space {
namespace {

class exporter {
 public:
  exporter(client& node, const std::string& file, const progress& on_progress)
      : node_(node), file_(file), on_progress_(on_progress) {}

  result<> run(const std::string& source) {
    SPACE_TRY(open_folder());
    keep_freed_frames();
    session_image contents;
    // A session moves on, so the second request names the snapshot that the first one read.
    const pb::Snapshot read = SPACE_TRY(fetch(source, pb::ReadSnapshot::LAYER, contents.changes));
    SPACE_TRY(fetch(read.id(), pb::ReadSnapshot::TEMPLATE, contents.base));
    contents.settings = read.settings();

    const held_signals held;
    const std::string draft = archive::draft_name();
    result<> published = publish(contents, draft, held);
    if (!published) ::unlinkat(folder_.get(), draft.c_str(), 0);
    return published;
  }

 private:
  result<> open_folder() {
    const auto existing = archive::status_of(AT_FDCWD, file_);
    if (!existing) return within(existing.error(), in_quotes(file_));
    if (file_.empty() || (*existing && !S_ISREG((*existing)->st_mode))) {
      return fail(code::INVALID, in_quotes(file_), " is not a regular file");
    }
    const std::string folder = file_.substr(0, file_.rfind('/') + 1);
    folder_ =
        SPACE_TRY(os::open_at(AT_FDCWD, folder.empty() ? "." : folder, O_RDONLY | O_DIRECTORY));
    return {};
  }

  result<os::unique_fd> create(const std::string& name) const {
    return SPACE_FD(::openat(folder_.get(), name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
                             S_IRUSR | S_IWUSR),
                    "create ", file_);
  }

  result<> write(int fd, std::string_view data) const {
    const result<> written = os::write_all(fd, data);
    return written ? written : within(written.error(), in_quotes(file_));
  }

  /// A tar header needs the blob's digest and size, so it waits in a file with no name.
  result<pb::Snapshot> fetch(const std::string& source, pb::ReadSnapshot::Form form,
                             image_layer& into) {
    const std::string name = archive::draft_name();
    into.file.holder = std::make_shared<os::unique_fd>(SPACE_TRY(create(name)));
    ::unlinkat(folder_.get(), name.c_str(), 0);

    digester compressed;
    digester plain;
    archive::compressor encoder([&](std::string_view data) {
      compressed.add(data);
      into.file.size += data.size();
      return write(into.file.holder->get(), data);
    });
    const auto receive = [&](std::string_view data) {
      plain.add(data);
      if (on_progress_) on_progress_(received_bytes_ += data.size(), 0);
      return encoder.write(data);
    };
    pb::Snapshot snapshot = SPACE_TRY(stream_snapshot(node_, read_request(source, form), receive));
    SPACE_TRY(encoder.finish());
    into.description.set_digest(compressed.finish());
    into.description.set_diff_id(plain.finish());
    return snapshot;
  }

  result<> publish(const session_image& contents, const std::string& draft,
                   const held_signals& held) const {
    const os::unique_fd output = SPACE_TRY(create(draft));
    SPACE_TRY(write_session_image(contents, [&](std::string_view data) -> result<> {
      SPACE_TRY(held.check());
      return write(output.get(), data);
    }));
    SPACE_SYS(::fsync(output.get()), "flush ", file_);
    SPACE_SYS(::renameat(folder_.get(), draft.c_str(), AT_FDCWD, file_.c_str()), "create ", file_);
    SPACE_SYS(::fsync(folder_.get()), "flush the folder of ", file_);
    return {};
  }

  client& node_;
  const std::string& file_;
  const progress& on_progress_;
  os::unique_fd folder_;
  uint64_t received_bytes_ = 0;
};

}  // namespace

result<> export_session(client& node, const std::string& source, const std::string& file,
                        const progress& on_progress) {
  return exporter(node, file, on_progress).run(source);
}

}  // namespace space
