#include "runtime/client/session_file_format.hpp"

#include <nettle/base64.h>

#include "runtime/archive/tree.hpp"
#include "runtime/archive/writer.hpp"
#include "runtime/client/digest.hpp"
#include "runtime/client/json_fields.hpp"

namespace space {
namespace {

constexpr uint64_t format_version = 1;
constexpr const char* version_key = "space.format.version";
constexpr const char* settings_key = "space.session.settings";

constexpr const char* index_type = "application/vnd.oci.image.index.v1+json";
constexpr const char* manifest_type = "application/vnd.oci.image.manifest.v1+json";
constexpr const char* config_type = "application/vnd.oci.image.config.v1+json";
constexpr const char* layer_type = "application/vnd.oci.image.layer.v1.tar+zstd";

/// What still means something on another node.
pb::Session portable_part(const pb::Session& session) {
  pb::Session part;
  part.set_template_name(session.template_name());
  part.set_template_digest(session.template_digest());
  *part.mutable_labels() = session.labels();
  *part.mutable_limits() = session.limits();
  part.set_auto_memory(session.auto_memory());
  *part.mutable_defaults() = session.defaults();
  return part;
}

// Labels and variables need not be UTF-8, as JSON must be.
std::string encode_settings(const pb::Session& session) {
  const std::string raw = portable_part(session).SerializeAsString();
  std::string text(BASE64_ENCODE_RAW_LENGTH(raw.size()), '\0');
  base64_encode_raw(text.data(), raw.size(), reinterpret_cast<const uint8_t*>(raw.data()));
  return text;
}

result<pb::Session> decode_settings(const std::string& text) {
  std::vector<uint8_t> raw(BASE64_DECODE_LENGTH(text.size()));
  size_t size = 0;
  base64_decode_ctx state{};
  base64_decode_init(&state);
  pb::Session settings;
  if (text.empty() ||
      base64_decode_update(&state, &size, raw.data(), text.size(), text.data()) == 0 ||
      !settings.ParseFromArray(raw.data(), static_cast<int>(size))) {
    return fail(code::INVALID, "its session's settings cannot be read");
  }
  return settings;
}

std::string to_text(const json& document) {
  return document.dump(-1, ' ', false, json::error_handler_t::replace);
}

json descriptor(const char* type, const std::string& digest, uint64_t size) {
  return {{"mediaType", type}, {"digest", digest}, {"size", size}};
}

/// For other tools. An import takes the defaults from the settings.
std::string config_of(const session_image& contents) {
  const pb::Defaults& defaults = contents.settings.defaults();
  const json process{{"Env", std::vector(defaults.env().begin(), defaults.env().end())},
                     {"User", defaults.user()},
                     {"WorkingDir", defaults.workdir()}};
  const std::vector diff_ids{contents.base.description.diff_id(),
                             contents.changes.description.diff_id()};
  return to_text({{"os", "linux"},
                  {"architecture", image_architecture()},
                  {"config", process},
                  {"rootfs", {{"type", "layers"}, {"diff_ids", diff_ids}}}});
}

std::string manifest_of(const session_image& contents, const std::string& config) {
  json layers = json::array();
  for (const image_layer* layer : {&contents.base, &contents.changes}) {
    layers.push_back(descriptor(layer_type, layer->description.digest(), layer->file.size));
  }
  const json annotations{{version_key, std::to_string(format_version)},
                         {settings_key, encode_settings(contents.settings)}};
  return to_text({{"schemaVersion", 2},
                  {"mediaType", manifest_type},
                  {"config", descriptor(config_type, digest_of(config), config.size())},
                  {"layers", layers},
                  {"annotations", annotations}});
}

std::string index_of(const std::string& manifest) {
  json entry = descriptor(manifest_type, digest_of(manifest), manifest.size());
  entry["annotations"]["org.opencontainers.image.ref.name"] = "latest";
  return to_text(
      {{"schemaVersion", 2}, {"mediaType", index_type}, {"manifests", json::array({entry})}});
}

std::string blob_path(const std::string& digest) {
  return concat(blob_folder, digest.substr(digest_prefix.size()));
}

result<> add_member(archive::writer& out, const std::string& path, uint64_t size,
                    const archive::source& data) {
  SPACE_TRY(out.add({.path = path, .size = size}));
  uint64_t offset = 0;
  return archive::pump(data, [&](std::string_view block) {
    return out.write(std::exchange(offset, offset + block.size()), block);
  });
}

result<> check_version(const std::string& stated) {
  if (stated.empty()) {
    return fail(code::INVALID, "it is an image, but not an exported session; ",
                "`space template import` takes those");
  }
  if (to_number(stated) == format_version) return {};
  return fail(code::UNSUPPORTED, "it has format version ", in_quotes(stated),
              ", and this program reads only version ", format_version, "; use a newer SPACE");
}

}  // namespace

result<> write_session_image(const session_image& contents, const archive::sink& output) {
  const std::string config = config_of(contents);
  const std::string manifest = manifest_of(contents, config);
  const std::array<std::pair<std::string, std::string>, 4> documents{{
      {"oci-layout", R"({"imageLayoutVersion":"1.0.0"})"},
      {"index.json", index_of(manifest)},
      {blob_path(digest_of(manifest)), manifest},
      {blob_path(digest_of(config)), config},
  }};
  archive::writer out(output, archive::writer::names::ascii);
  for (const auto& [path, text] : documents) {
    SPACE_TRY(add_member(out, path, text.size(), archive::read_from(text)));
  }
  for (const image_layer* layer : {&contents.base, &contents.changes}) {
    SPACE_TRY(add_member(out, blob_path(layer->description.digest()), layer->file.size,
                         SPACE_TRY(layer->file.read())));
  }
  return out.finish();
}

result<session_image> read_session_image(const std::string& path) {
  os::unique_fd file = SPACE_TRY(os::open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY));
  struct stat status{};
  SPACE_SYS(::fstat(file.get(), &status), "examine");
  if (!S_ISREG(status.st_mode)) return fail(code::INVALID, "it is not a regular file");
  if (status.st_size == 0) return fail(code::INVALID, "it is empty");
  const image_files files = SPACE_TRY(image_files::in_tar(std::move(file)));
  if (!holds_image(files)) {
    return fail(code::INVALID, "it is a tar archive, but not an exported session");
  }
  image found = SPACE_TRY(read_image(files));
  SPACE_TRY(check_version(found.annotations[version_key]));
  if (found.layers.size() != 2) {
    return fail(code::INVALID, "it has ", found.layers.size(), " layers, and a session has 2");
  }
  return session_image{SPACE_TRY(decode_settings(found.annotations[settings_key])), found.layers[0],
                       found.layers[1]};
}

}  // namespace space
