#include "runtime/registry/pull.hpp"

#include <algorithm>
#include <array>

#include "runtime/client/digest.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/text.hpp"
#include "runtime/registry/download.hpp"

namespace space::registry {
namespace {

/// A mistyped path must not fetch a stranger's image.
bool is_meant_as_path(const std::string& source) {
  if (source.find("://") != std::string::npos) return false;
  constexpr std::array endings{".tar", ".tgz", ".gz", ".zst", ".xz", ".bz2", "/"};
  const bool has_version = source.find_first_of(":@") != std::string::npos;
  return source == "-" || source.find_first_of("/.~") == 0 || os::exists(AT_FDCWD, source) ||
         std::ranges::any_of(endings, [&](const char* end) { return source.ends_with(end); }) ||
         (!has_version && os::exists(AT_FDCWD, source.substr(0, source.find('/'))));
}

result<layer_feed> read_manifests(const reference& name, const notifier& notify) {
  const auto from = std::make_shared<repository>(name, notify);
  const std::string document = SPACE_TRY(from->top_document());
  image chosen = SPACE_TRY(read_first_image(document, [from](const image_descriptor& blob) {
    return image_file{.size = blob.size, .fetch = [from, blob] { return download(from, blob); }};
  }));
  notify(concat("pulling ", name.name(), '@', digest_of(document)));
  return feed_image(std::move(chosen));
}

}  // namespace

result<layer_feed> pull(const reference& name, const notifier& notify) {
  auto feed = read_manifests(name, notify);
  if (!feed) return within(feed.error(), name.text());
  return feed;
}

result<layer_feed> open_file_or_image(const std::string& source, const notifier& notify) {
  if (is_meant_as_path(source)) return open_template_source(source);
  const auto name = parse_reference(source);
  if (!name) return within(name.error(), "the source is neither a file nor an image's name");
  auto feed = pull(*name, notify);
  if (feed || source.find_first_of(":@") != std::string::npos) return feed;
  return within(feed.error(), "no file is called ", in_quotes(source));
}

}  // namespace space::registry
