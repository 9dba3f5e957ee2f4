#include "runtime/client/template_source_image.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/client/digest.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

using json = nlohmann::json;

constexpr uint64_t max_document_bytes = 16 << 20;
constexpr size_t max_manifests = 1000;

const json& field(const json& object, const char* name) {
  static const json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

std::string text_of(const json& value) { return value.is_string() ? value.get<std::string>() : ""; }

const json::array_t& list_of(const json& value) {
  static const json::array_t none;
  return value.is_array() ? value.get_ref<const json::array_t&>() : none;
}

/// The digest that a blob's name promises, if it does.
std::string digest_in(std::string_view name) {
  return name.starts_with(blob_folder) ? concat(digest_prefix, name.substr(blob_folder.size()))
                                       : "";
}

result<json> read_document(const image_files& files, const std::string& name) {
  const image_file file = SPACE_TRY(files.open(name));
  if (file.size > max_document_bytes) return fail(code::LIMIT, in_quotes(name), " is too large");
  archive::source input = SPACE_TRY(file.read());
  const std::string text = SPACE_TRY(archive::peek(input, file.size));
  if (const std::string digest = digest_in(name); !digest.empty() && digest != digest_of(text)) {
    return fail(code::INVALID, in_quotes(name), " does not match its digest");
  }
  json document = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (document.is_discarded()) return fail(code::INVALID, in_quotes(name), " is not valid JSON");
  return document;
}

/// The name of the blob that an OCI descriptor points at, once its size is known to agree.
result<std::string> blob_name(const image_files& files, const json& descriptor) {
  const std::string digest = text_of(field(descriptor, "digest"));
  if (!digest.starts_with(digest_prefix)) {
    return fail(code::UNSUPPORTED, in_quotes(digest), " is not a SHA-256 digest");
  }
  std::string name = concat(blob_folder, digest.substr(digest_prefix.size()));
  const uint64_t size = SPACE_TRY(files.open(name)).size;
  if (field(descriptor, "size") == size) return name;
  return fail(code::INVALID, in_quotes(name), " has ", size,
              " bytes, which is not its stated size");
}

/// Gathers the images that could run here.
class image_finder {
 public:
  explicit image_finder(const image_files& files) : files_(files) {}

  result<> search_docker_manifest() {
    const json manifest = SPACE_TRY(read_document(files_, "manifest.json"));
    for (const json& entry : list_of(manifest)) {
      std::vector<std::string> layers;
      for (const json& name : list_of(field(entry, "Layers"))) layers.push_back(text_of(name));
      SPACE_TRY(consider(text_of(field(entry, "Config")), layers, json()));
    }
    return {};
  }

  result<> search_oci_index() {
    std::vector<std::string> queue{"index.json"};
    for (size_t next = 0; next < queue.size(); ++next) {
      const json document = SPACE_TRY(read_document(files_, queue[next]));
      for (const json& descriptor : list_of(field(document, "manifests"))) {
        const json& platform = field(descriptor, "platform");
        if (!platform.is_null() && !suits(platform)) continue;
        queue.push_back(SPACE_TRY(blob_name(files_, descriptor)));
        if (queue.size() > max_manifests) return fail(code::LIMIT, "the index is too large");
      }
      if (!document.contains("layers")) continue;
      std::vector<std::string> layers;
      for (const json& descriptor : list_of(field(document, "layers"))) {
        layers.push_back(SPACE_TRY(blob_name(files_, descriptor)));
      }
      SPACE_TRY(consider(SPACE_TRY(blob_name(files_, field(document, "config"))), layers,
                         field(document, "annotations")));
    }
    return {};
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

  result<> consider(const std::string& config_name, const std::vector<std::string>& layer_names,
                    const json& annotations) {
    const json config = SPACE_TRY(read_document(files_, config_name));
    if (!config.contains("rootfs") || !suits(config)) return {};
    const json::array_t& diff_ids = list_of(field(field(config, "rootfs"), "diff_ids"));
    if (diff_ids.size() != layer_names.size()) {
      return fail(code::INVALID, "the manifest lists ", layer_names.size(),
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
    for (size_t index = 0; index < layer_names.size(); ++index) {
      candidate.layers.push_back(SPACE_TRY(open_layer(layer_names[index], diff_ids[index])));
    }
    found_.insert_or_assign(config_name, std::move(candidate));
    return {};
  }

  result<image_layer> open_layer(const std::string& name, const json& diff_id) const {
    image_layer layer{.file = SPACE_TRY(files_.open(name))};
    if (layer.file.size == 0) return fail(code::INVALID, in_quotes(name), " is empty");
    if (text_of(diff_id).empty()) return fail(code::INVALID, in_quotes(name), " has no diff_id");
    layer.description.set_size(layer.file.size);
    layer.description.set_digest(digest_in(name));
    layer.description.set_diff_id(text_of(diff_id));
    layer.description.set_whiteouts(true);
    return layer;
  }

  const image_files& files_;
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
  image_finder finder(files);
  SPACE_TRY(has_docker_manifest(files) ? finder.search_docker_manifest()
                                       : finder.search_oci_index());
  return finder.only_image();
}

}  // namespace space
