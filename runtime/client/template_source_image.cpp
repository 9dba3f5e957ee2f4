#include "runtime/client/template_source_image.hpp"

#include <algorithm>
#include <set>

#include "runtime/client/digest.hpp"
#include "runtime/client/json_fields.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

constexpr size_t max_manifests = 1000;

/// A file of an image. Its name may promise a digest.
struct named_blob {
  std::string name;
  image_file file;

  std::string digest() const {
    return name.starts_with(blob_folder) ? concat(digest_prefix, name.substr(blob_folder.size()))
                                         : "";
  }
};

std::string blob_name(const image_descriptor& descriptor) {
  return concat(blob_folder, descriptor.digest.substr(digest_prefix.size()));
}

result<named_blob> open_named(const image_files& files, const std::string& name) {
  return named_blob{name, SPACE_TRY(files.open(name))};
}

result<json> read_document(const named_blob& blob) {
  const std::string shown = in_quotes(blob.name);
  if (blob.file.size > max_document_bytes) return fail(code::LIMIT, shown, " is too large");
  archive::source input = SPACE_TRY(blob.file.read());
  // One more, so that it is read to its end.
  const std::string text = SPACE_TRY(archive::peek(input, blob.file.size + 1));
  if (const std::string digest = blob.digest(); !digest.empty() && digest != digest_of(text)) {
    return fail(code::INVALID, shown, " does not match its digest");
  }
  json document = parse_json(text);
  if (document.is_discarded()) return fail(code::INVALID, shown, " is not valid JSON");
  return document;
}

result<json> read_document(const image_files& files, const std::string& name) {
  return read_document(SPACE_TRY(open_named(files, name)));
}

result<image_descriptor> parse_descriptor(const json& entry, bool is_manifest) {
  const std::string digest = text_of(field(entry, "digest"));
  if (!is_digest(digest)) {
    return fail(code::UNSUPPORTED, in_quotes(digest), " is not a SHA-256 digest");
  }
  const json& size = field(entry, "size");
  if (!size.is_number_unsigned()) return fail(code::INVALID, digest, " has no stated size");
  return image_descriptor{digest, size.get<uint64_t>(), is_manifest};
}

result<image_file> open_described(const image_files& files, const image_descriptor& descriptor) {
  image_file file = SPACE_TRY(files.open(blob_name(descriptor)));
  if (file.size == descriptor.size) return file;
  return fail(code::INVALID, in_quotes(blob_name(descriptor)), " has ", file.size,
              " bytes, which is not its stated size");
}

/// An index may list other things too, which must not cause an error.
bool may_lead_to_image(const json& entry) {
  const std::string type = text_of(field(entry, "mediaType"));
  return type.empty() || type == "application/vnd.oci.image.index.v1+json" ||
         type == "application/vnd.oci.image.manifest.v1+json" ||
         type.starts_with("application/vnd.docker.distribution.manifest.");
}

/// Gathers the images that could run here.
class image_finder {
 public:
  result<> search_docker_manifest(const image_files& files) {
    const json manifest = SPACE_TRY(read_document(files, "manifest.json"));
    for (const json& entry : list_of(manifest)) {
      std::vector<named_blob> layers;
      for (const json& name : list_of(field(entry, "Layers"))) {
        layers.push_back(SPACE_TRY(open_named(files, text_of(name))));
      }
      const named_blob config = SPACE_TRY(open_named(files, text_of(field(entry, "Config"))));
      SPACE_TRY(consider(config, layers, json()));
    }
    return {};
  }

  /// `document` is an index or a manifest.
  result<> search_oci(json document, const blob_opener& opener, bool takes_first) {
    const auto open = [&](const json& entry, bool is_manifest) -> result<named_blob> {
      const image_descriptor descriptor = SPACE_TRY(parse_descriptor(entry, is_manifest));
      return named_blob{blob_name(descriptor), SPACE_TRY(opener(descriptor))};
    };
    std::vector<named_blob> queue;
    for (size_t next = 0;; ++next) {
      for (const json& entry : list_of(field(document, "manifests"))) {
        const json& platform = field(entry, "platform");
        if (!may_lead_to_image(entry) || (!platform.is_null() && !suits(platform))) continue;
        queue.push_back(SPACE_TRY(open(entry, true)));
        if (queue.size() > max_manifests) return fail(code::LIMIT, "the index is too large");
      }
      if (document.contains("layers")) {
        // Two tools could take one digest for different images.
        if (document.contains("manifests")) {
          return fail(code::INVALID, "one document is both an index and a manifest");
        }
        std::vector<named_blob> layers;
        for (const json& entry : list_of(field(document, "layers"))) {
          layers.push_back(SPACE_TRY(open(entry, false)));
        }
        const named_blob config = SPACE_TRY(open(field(document, "config"), false));
        SPACE_TRY(consider(config, layers, field(document, "annotations")));
      }
      if (next == queue.size() || (takes_first && !found_.empty())) return {};
      document = SPACE_TRY(read_document(queue[next]));
    }
  }

  result<image> only_image() {
    if (found_.size() == 1) return std::move(found_.begin()->second);
    if (found_.size() > 1) {
      return fail(code::INVALID, "it holds ", found_.size(), " images; save just one");
    }
    std::string others;
    for (const std::string& platform : other_platforms_) {
      others += concat(others.empty() ? ", only for " : ", ", printable(platform));
    }
    return fail(code::INVALID, "it holds no image for linux/", image_architecture(), others);
  }

 private:
  /// Both an index's `platform` and a configuration have these fields.
  bool suits(const json& platform) {
    const std::string system = text_of(field(platform, "os"));
    const std::string architecture = text_of(field(platform, "architecture"));
    const std::string variant = text_of(field(platform, "variant"));
    const auto is_absent_or = [](const std::string& value, std::string_view wanted) {
      return value.empty() || value == wanted;
    };
    // Other variants need processor features that this machine may lack.
    if (is_absent_or(system, "linux") && is_absent_or(architecture, image_architecture()) &&
        is_absent_or(variant, architecture == "arm64" ? "v8" : "v1")) {
      return true;
    }
    // "unknown" marks an attestation.
    if (system != "unknown") {
      other_platforms_.insert(
          concat(system, '/', architecture, variant.empty() ? "" : "/", variant));
    }
    return false;
  }

  result<> consider(const named_blob& config_blob, const std::vector<named_blob>& layers,
                    const json& annotations) {
    const json config = SPACE_TRY(read_document(config_blob));
    if (!config.contains("rootfs") || !suits(config)) return {};
    const json::array_t& diff_ids = list_of(field(field(config, "rootfs"), "diff_ids"));
    if (diff_ids.size() != layers.size()) {
      return fail(code::INVALID, "the manifest lists ", layers.size(),
                  " layers, and the configuration ", diff_ids.size());
    }

    image candidate;
    for (const auto& entry : annotations.items()) {
      candidate.annotations[entry.key()] = text_of(entry.value());
    }
    const json& settings = field(config, "config");
    for (const json& setting : list_of(field(settings, "Env"))) {
      candidate.defaults.add_env(text_of(setting));
    }
    candidate.defaults.set_user(text_of(field(settings, "User")));
    candidate.defaults.set_workdir(text_of(field(settings, "WorkingDir")));
    for (size_t index = 0; index < layers.size(); ++index) {
      candidate.layers.push_back(SPACE_TRY(describe_layer(layers[index], diff_ids[index])));
    }
    found_.insert_or_assign(config_blob.name, std::move(candidate));
    return {};
  }

  static result<image_layer> describe_layer(const named_blob& blob, const json& diff_id) {
    const std::string& name = blob.name;
    image_layer layer{.file = blob.file};
    if (layer.file.size == 0) return fail(code::INVALID, in_quotes(name), " is empty");
    if (text_of(diff_id).empty()) return fail(code::INVALID, in_quotes(name), " has no diff_id");
    layer.description.set_size(layer.file.size);
    layer.description.set_digest(blob.digest());
    layer.description.set_diff_id(text_of(diff_id));
    layer.description.set_whiteouts(true);
    return layer;
  }

  std::map<std::string, image> found_;  // By configuration: one image may have many tags.
  std::set<std::string> other_platforms_;
};

/// A root filesystem may have a manifest.json of its own.
bool has_docker_manifest(const image_files& files) {
  const auto manifest = read_document(files, "manifest.json");
  return manifest && std::ranges::any_of(list_of(*manifest), [](const json& entry) {
           return entry.contains("Config");
         });
}

}  // namespace

std::string_view image_architecture() {
#if defined(__x86_64__)
  return "amd64";
#elif defined(__aarch64__)
  return "arm64";
#else
#error "SPACE runs on x86-64 and AArch64"
#endif
}

bool holds_image(const image_files& files) {
  return files.open("oci-layout") || has_docker_manifest(files);
}

// Since Docker 25 an archive has both forms, and its index may list platforms that were not saved.
result<image> read_image(const image_files& files) {
  image_finder finder;
  if (has_docker_manifest(files)) {
    SPACE_TRY(finder.search_docker_manifest(files));
  } else {
    const blob_opener open = std::bind_front(open_described, std::cref(files));
    SPACE_TRY(finder.search_oci(SPACE_TRY(read_document(files, "index.json")), open, false));
  }
  return finder.only_image();
}

result<image> read_first_image(std::string_view document, const blob_opener& open) {
  json parsed = parse_json(document);
  if (!parsed.is_object()) return fail(code::INVALID, "its manifest is not a JSON object");
  image_finder finder;
  SPACE_TRY(finder.search_oci(std::move(parsed), open, true));
  return finder.only_image();
}

}  // namespace space
