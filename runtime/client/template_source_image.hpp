// Reads an OCI layout or what `docker save` writes.
#pragma once

#include <vector>

#include "runtime/client/template_source_files.hpp"

namespace space {

constexpr std::string_view blob_folder = "blobs/sha256/";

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

}  // namespace space
