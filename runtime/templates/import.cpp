#include "runtime/templates/import.hpp"

#include <iconv.h>
#include <langinfo.h>

#include <algorithm>
#include <array>

#include "runtime/archive/decompress.hpp"
#include "runtime/archive/unpack.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"
#include "runtime/templates/fixtures.hpp"
#include "runtime/templates/sha256.hpp"

namespace space {
namespace {

constexpr int max_layers = 256;
constexpr uint64_t max_entries = 4'000'000;

result<> check_digest_form(const std::string& digest) {
  constexpr std::string_view prefix = "sha256:";
  const bool is_sha256 =
      digest.starts_with(prefix) && digest.size() == prefix.size() + 64 &&
      digest.find_first_not_of("0123456789abcdef", prefix.size()) == std::string::npos;
  if (digest.empty() || is_sha256) return {};
  return fail(code::INVALID, in_quotes(digest), " is not a SHA-256 digest");
}

result<> check_request(const pb::ImportTemplate& request) {
  const int count = request.layers_size();
  if (count == 0) return fail(code::INVALID, "the image has no layers");
  if (count > max_layers) return fail(code::LIMIT, "more than ", max_layers, " layers");
  for (int index = 0; index < count; ++index) {
    const pb::Layer& layer = request.layers(index);
    SPACE_TRY(check_digest_form(layer.digest()));
    SPACE_TRY(check_digest_form(layer.diff_id()));
    if (layer.size() == 0 && index + 1 < count) {
      return fail(code::INVALID, "only the last layer may lack a size");
    }
  }
  return {};
}

result<> check_match(std::string_view what, const std::string& stated, const std::string& found) {
  if (stated.empty() || stated == found) return {};
  return fail(code::INVALID, "its ", what, " should be ", stated, " but is ", found);
}

/// glibc reads its table of character set modules once, when libarchive first meets a pax name.
/// In the chroot, a layer could by then have supplied the table and a module.
void settle_character_sets() {
  iconv_t converter = ::iconv_open(::nl_langinfo(CODESET), "UTF-8");
  if (reinterpret_cast<intptr_t>(converter) != -1) ::iconv_close(converter);
}

class layer_stack {
 public:
  layer_stack(int root, uint64_t max_bytes)
      : tree_(root, {.shown_root = "/",
                     .link_policy = archive::links::stay_in_root,
                     .is_image = true,
                     .max_bytes = max_bytes,
                     .max_entries = max_entries}),
        max_bytes_(max_bytes) {}

  /// Returns the digest of the uncompressed layer.
  result<std::string> add(const pb::Layer& layer, int input) {
    sha256 hash;
    uint64_t received = 0;
    const archive::source raw = archive::observe(
        archive::read_from(input, layer.size() == 0 ? archive::unlimited : layer.size()),
        [&](std::string_view block) -> result<> {
          if (!layer.digest().empty()) hash.add(block);
          received += block.size();
          if (block.empty() && received < layer.size()) {
            return fail(code::INVALID, "it ends after ", received, " of ", layer.size(), " bytes");
          }
          return check_size(received);
        });

    result<std::string> diff_id = unpack(layer, raw);
    // Corrupt bytes show up in many ways, and the digest is the one that explains them.
    if (!diff_id && (layer.digest().empty() || diff_id.error().code == code::LIMIT)) return diff_id;
    SPACE_TRY(archive::drain(raw));
    SPACE_TRY(check_match("digest", layer.digest(), SPACE_TRY(hash.finish())));
    if (diff_id) SPACE_TRY(check_match("diff_id", layer.diff_id(), *diff_id));
    return diff_id;
  }

  archive::unpacker& tree() { return tree_; }

 private:
  result<std::string> unpack(const pb::Layer& layer, const archive::source& raw) {
    sha256 hash;
    const archive::source plain = archive::observe(SPACE_TRY(archive::decompress(std::cref(raw))),
                                                   [&](std::string_view block) {
                                                     hash.add(block);
                                                     expanded_bytes_ += block.size();
                                                     return check_size(expanded_bytes_);
                                                   });
    const bool is_verified = !layer.digest().empty() || !layer.diff_id().empty();
    archive::reader input(std::cref(plain), {.needs_end_marker = !is_verified});
    SPACE_TRY(layer.whiteouts() ? tree_.unpack_layer(input) : tree_.unpack(input));
    SPACE_TRY(archive::drain(plain));
    return hash.finish();
  }

  result<> check_size(uint64_t size) const {
    if (size <= max_bytes_) return {};
    return fail(code::LIMIT, "it expands to more than ", format_size(max_bytes_),
                ", the node's limits.template_size");
  }

  archive::unpacker tree_;
  uint64_t max_bytes_;
  uint64_t expanded_bytes_ = 0;
};

/// An image says what it is. A bare tree might be any folder, or a root inside a wrapping folder.
result<> check_contents(int root, bool is_image) {
  const auto names = SPACE_TRY(os::list_folder(root));
  if (names.empty()) return fail(code::INVALID, "it is empty");
  const auto belongs_at_root = [root](const std::string& name) {
    constexpr std::array usual{"bin", "etc", "lib", "sbin", "usr"};
    const auto status = archive::status_of(root, name).value_or(std::nullopt);
    const bool is_program = status && S_ISREG(status->st_mode) && (status->st_mode & S_IXUSR) != 0;
    return is_program || std::ranges::find(usual, name) != usual.end();
  };
  if (is_image || std::ranges::any_of(names, belongs_at_root)) return {};
  return fail(code::INVALID, "it is neither an image nor a root filesystem: its top has ",
              in_quotes(names.front()), " but no bin, etc, usr or program");
}

result<uint64_t> measure(int root) {
  uint64_t total = 0;
  SPACE_TRY(archive::walk(root, "", "/", [&](const archive::tree_entry& entry) {
    const struct stat& status = entry.status;
    const uint64_t stored = std::min(status.st_size, status.st_blocks * S_BLKSIZE);
    if (S_ISREG(status.st_mode)) total += stored / std::max<nlink_t>(status.st_nlink, 1);
    return result<archive::step>(archive::step::enter);
  }));
  return total;
}

/// Lengths keep one field from passing for another.
void add_field(sha256& identity, std::string_view name, std::string_view value) {
  identity.add(concat(name, ' ', value.size(), ' ', value, '\n'));
}

}  // namespace

result<imported> unpack_template(const pb::ImportTemplate& request, int input_fd, int root_fd,
                                 uint64_t max_bytes, const trust::roots& trusted) {
  SPACE_TRY(check_request(request));
  settle_character_sets();

  sha256 identity;  // Also before any file exists: OpenSSL reads its configuration on first use.
  // So that importing again does not give back the files of a version that added less to them.
  add_field(identity, "format", "3");
  for (const std::string& setting : request.defaults().env()) add_field(identity, "env", setting);
  add_field(identity, "workdir", request.defaults().workdir());
  add_field(identity, "user", request.defaults().user());

  if (request.has_startup()) {
    add_field(identity, "start", request.startup().command());
    add_field(identity, "ready", request.startup().ready());
  }

  layer_stack layers(root_fd, max_bytes);
  const bool is_image = request.layers(0).whiteouts();
  for (int index = 0; index < request.layers_size(); ++index) {
    const pb::Layer& layer = request.layers(index);
    const auto diff_id = layers.add(layer, input_fd);
    if (!diff_id && !is_image) return failure(diff_id.error());
    if (!diff_id) return within(diff_id.error(), "layer ", index + 1);
    add_field(identity, layer.whiteouts() ? "layer" : "tree", *diff_id);
  }
  if (char extra = 0; SPACE_SYS(::read(input_fd, &extra, 1), "read") != 0) {
    return fail(code::INVALID, "the input is longer than its layers' sizes");
  }

  SPACE_TRY(check_contents(root_fd, is_image));
  SPACE_TRY(install_fixtures(root_fd, layers.tree()));
  SPACE_TRY(trust::install(root_fd, layers.tree(), trusted, request.defaults()));
  SPACE_TRY(layers.tree().finish(root_fd));
  // A tree packed from a private folder, as mktemp makes, would shut out all users but root.
  SPACE_SYS(::fchmodat(root_fd, ".", 0755, 0), "set the mode of /");
  const uint64_t size = SPACE_TRY(measure(root_fd));
  return imported{SPACE_TRY(identity.finish()), size};
}

}  // namespace space
