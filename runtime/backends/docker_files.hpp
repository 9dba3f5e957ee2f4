// Work on hostile files, which space-files does in a container: see runtime/files/main.cpp.
#pragma once

#include "runtime/backends/docker_store.hpp"

namespace space::docker {

/// Makes the image `tag` of a template's layers.
result<pb::Template> unpack_image(store& engine, const std::string& tag,
                                  const pb::UnpackTemplate& request, int input);

/// Writes how the image `after` differs from `before`, in the request's form.
result<> compare_images(store& engine, const std::string& before, const std::string& after,
                        const pb::ReadFiles& request, int output);

}  // namespace space::docker
