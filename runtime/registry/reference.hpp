// The name of an image in a registry, as Docker reads it. Pure.
#pragma once

#include "runtime/registry/url.hpp"

namespace space::registry {

constexpr std::string_view docker_hub = "docker.io";

struct reference {
  std::string registry;  // As a login names it: "docker.io", "localhost:5000".
  url place;             // Where it answers.
  bool names_scheme = false;
  std::string repository;
  std::string tag;
  std::string digest;  // It wins over the tag.

  std::string name() const { return concat(registry, '/', repository); }
  const std::string& version() const { return digest.empty() ? tag : digest; }
  std::string text() const { return concat(name(), digest.empty() ? ':' : '@', version()); }
};

/// [docker://|https://|http://][HOST[:PORT]/]REPOSITORY[:TAG][@DIGEST]
result<reference> parse_reference(std::string_view text);

/// Docker Hub has three.
std::string registry_name(std::string_view host);

}  // namespace space::registry
