#include "runtime/client/template_source_kind.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "runtime/archive/decompress.hpp"
#include "runtime/archive/pack.hpp"
#include "runtime/archive/reader.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

/// Holds the first headers, and a whole block of bzip2.
constexpr size_t sample_bytes = 2 << 20;

/// Whether image archives have this name at their top. Root filesystems have none of them.
bool is_image_name(std::string_view name) {
  constexpr std::array names{"blobs",         "index.json", "ingest",
                             "manifest.json", "oci-layout", "repositories"};
  constexpr size_t digest_digits = 64;
  const bool starts_with_digest =
      name.size() >= digest_digits && name.find_first_not_of("0123456789abcdef") >= digest_digits;
  return starts_with_digest || name.starts_with("sha256:") ||
         std::ranges::find(names, name) != names.end();
}

/// Judges by the first entries: all up to one of the usual folders of a root filesystem.
result<bool> may_be_image(const std::string& sample) {
  if (sample.empty()) return fail(code::INVALID, "it is empty");
  archive::reader input(SPACE_TRY(archive::decompress(archive::read_from(sample))));
  const auto first = input.peek();
  if (!first) {
    return within(first.error(), "it is not a root filesystem, an OCI layout or a `docker save` ",
                  "archive, plain or compressed with gzip, zstd, xz or bzip2");
  }
  if (!*first) return fail(code::INVALID, "the archive is empty");
  // The sample's end is an error to the reader. The node reports any real one.
  while (const auto entry = input.next().value_or(std::nullopt)) {
    const std::string path = archive::tree_path(entry->path).value_or("");
    const std::string top = path.substr(0, path.find('/'));
    if (is_image_name(top)) return true;
    if (top == "bin" || top == "etc" || top == "usr") break;
  }
  return false;
}

/// An image's manifest often comes last, so a pipe or a compressed archive needs a plain copy.
result<os::unique_fd> spool(archive::source input) {
  os::unique_fd file = SPACE_TRY(unnamed_file());
  const archive::source plain = SPACE_TRY(archive::decompress(std::move(input)));
  SPACE_TRY(archive::pump(plain, [&](std::string_view data) -> result<> {
    const result<> written = os::write_all(file.get(), data);
    return written ? written
                   : within(written.error(), "keep a copy in ", scratch_folder(), " ($TMPDIR)");
  }));
  return file;
}

result<os::unique_fd> duplicate(int fd) {
  return SPACE_FD(::fcntl(fd, F_DUPFD_CLOEXEC, 0), "duplicate a descriptor");
}

result<layer_feed> feed_folder(const std::shared_ptr<os::unique_fd>& folder) {
  const image_files files = image_files::in_folder(SPACE_TRY(duplicate(folder->get())));
  if (holds_image(files)) return feed_image(SPACE_TRY(read_image(files)));
  return feed_tree(0, [folder](const archive::sink& output) {
    return archive::pack(folder->get(), output, {.keep_identity = true});
  });
}

/// `size` is 0 for a pipe, or whatever else cannot be read again from its start.
result<layer_feed> feed_archive(std::shared_ptr<os::unique_fd> file, uint64_t size) {
  archive::source input = archive::read_from(file->get());
  const std::string sample = SPACE_TRY(archive::peek(input, sample_bytes));
  if (SPACE_TRY(may_be_image(sample))) {
    if (size == 0 || archive::is_compressed(sample)) {
      file = std::make_shared<os::unique_fd>(SPACE_TRY(spool(input)));
    }
    const image_files files = SPACE_TRY(image_files::in_tar(SPACE_TRY(duplicate(file->get()))));
    if (holds_image(files)) return feed_image(SPACE_TRY(read_image(files)));
    size = SPACE_SYS(::lseek(file->get(), 0, SEEK_END), "seek");
    input = SPACE_TRY(image_file{file, 0, size}.read());
  }
  return feed_tree(size, [file, input = std::move(input)](const archive::sink& output) {
    return archive::pump(input, output);
  });
}

}  // namespace

std::string scratch_folder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
}

result<os::unique_fd> unnamed_file() {
  const std::string folder = scratch_folder();
  std::string name = folder + "/space-image-XXXXXX";
  os::unique_fd file = SPACE_FD(::mkostemp(name.data(), O_CLOEXEC), "create a file in ", folder);
  ::unlink(name.c_str());
  return file;
}

layer_feed feed_image(image chosen) {
  layer_feed feed;
  *feed.request.mutable_defaults() = chosen.defaults;
  for (const image_layer& layer : chosen.layers) {
    *feed.request.add_layers() = layer.description;
    feed.total_bytes += layer.file.size;
  }
  feed.send = [layers = std::move(chosen.layers)](const archive::sink& output) -> result<> {
    for (const image_layer& layer : layers) {
      SPACE_TRY(archive::pump(SPACE_TRY(layer.file.read()), output));
    }
    return {};
  };
  return feed;
}

layer_feed feed_tree(uint64_t total_bytes, decltype(layer_feed::send) send) {
  layer_feed feed{.total_bytes = total_bytes, .send = std::move(send)};
  feed.request.add_layers();
  return feed;
}

result<layer_feed> open_template_source(const std::string& path) {
  const auto file = std::make_shared<os::unique_fd>(SPACE_TRY(
      path == "-" ? duplicate(STDIN_FILENO) : os::open_at(AT_FDCWD, path, O_RDONLY | O_NOCTTY)));
  struct stat status{};
  SPACE_SYS(::fstat(file->get(), &status), "examine ", path);
  const bool is_whole_file = S_ISREG(status.st_mode) && ::lseek(file->get(), 0, SEEK_CUR) == 0;
  auto feed = S_ISDIR(status.st_mode) ? feed_folder(file)
                                      : feed_archive(file, is_whole_file ? status.st_size : 0);
  if (!feed) return within(feed.error(), path == "-" ? "stdin" : in_quotes(path));
  return feed;
}

}  // namespace space
