// Reads an OCI layout, what `docker save` writes, or a registry's manifests.
#pragma once

#include <vector>

#include "runtime/client/template_source_files.hpp"

namespace space {

constexpr std::string_view blob_folder = "blobs/sha256/";
constexpr uint64_t max_document_bytes = 16 << 20;

struct image_layer {
  pb::Layer description;
  image_file file;
};

struct image {
  pb::Defaults defaults;
  std::vector<image_layer> layers;                 // Lowest first.
  std::map<std::string, std::string> annotations;  // Of an OCI manifest.
};

/// This machine's architecture, as images name it.
std::string_view image_architecture();

bool holds_image(const image_files& files);

/// The one image among `files` that this machine can run.
result<image> read_image(const image_files& files);

/// What one document says of another, or of a layer.
struct image_descriptor {
  std::string digest;  // A well-formed SHA-256.
  uint64_t size = 0;
  bool is_manifest = false;  // Or an index.
};

using blob_opener = std::function<result<image_file>(const image_descriptor&)>;

/// The first image that this machine can run, going down from a manifest or an index.
result<image> read_first_image(std::string_view document, const blob_opener& open);

}  // namespace space
