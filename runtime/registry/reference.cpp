#include "runtime/registry/reference.hpp"

#include <algorithm>

#include "runtime/client/digest.hpp"
#include "runtime/os/text.hpp"

namespace space::registry {
namespace {

constexpr std::string_view docker_hub_host = "registry-1.docker.io";
constexpr size_t max_repository_bytes = 255;
constexpr size_t max_tag_bytes = 128;

bool is_letter_or_digit(char each) { return std::isalnum(static_cast<unsigned char>(each)) != 0; }

/// Letters and digits, joined by one of / . _ __ or by hyphens.
bool is_repository(std::string_view name) {
  const auto is_joint = [](std::string_view joint) {
    return joint == "/" || joint == "." || joint == "_" || joint == "__" ||
           joint.find_first_not_of('-') == joint.npos;
  };
  return !name.empty() && name.size() <= max_repository_bytes && is_letter_or_digit(name.front()) &&
         is_letter_or_digit(name.back()) &&
         std::ranges::all_of(split(name, "abcdefghijklmnopqrstuvwxyz0123456789"), is_joint);
}

bool is_tag(std::string_view tag) {
  return !tag.empty() && tag.size() <= max_tag_bytes && tag[0] != '.' && tag[0] != '-' &&
         std::ranges::all_of(tag, [](char each) {
           return is_letter_or_digit(each) || each == '_' || each == '.' || each == '-';
         });
}

}  // namespace

std::string registry_name(std::string_view host) {
  std::string name = lower_case(host);
  return name == docker_hub_host || name == "index.docker.io" ? std::string(docker_hub) : name;
}

result<reference> parse_reference(std::string_view text) {
  text = trim(text);
  std::string scheme;
  if (const size_t mark = text.find("://"); mark != text.npos) {
    scheme = lower_case(text.substr(0, mark));
    text.remove_prefix(mark + 3);
  }
  reference parsed{.registry = std::string(docker_hub),
                   .names_scheme = scheme == "http" || scheme == "https",
                   .tag = "latest"};
  if (!scheme.empty() && scheme != "docker" && !parsed.names_scheme) {
    return fail(code::INVALID, in_quotes(scheme + "://"), " is not docker://, https:// or http://");
  }

  if (const size_t at = text.rfind('@'); at != text.npos) {
    parsed.digest = lower_case(text.substr(at + 1));
    text = text.substr(0, at);
    if (parsed.digest.find('/') != text.npos || text.find('@') != text.npos) {
      return fail(code::INVALID, "an image's name takes no user or password: use 'docker login'");
    }
    if (!is_digest(parsed.digest)) {
      return fail(code::INVALID, in_quotes(parsed.digest), " is not a SHA-256 digest");
    }
  }
  const std::string first = lower_case(text.substr(0, text.find('/')));
  if (first.size() < text.size() &&
      (parsed.names_scheme || first == "localhost" || first.find_first_of(".:") != text.npos)) {
    parsed.registry = registry_name(first);
    text.remove_prefix(first.size() + 1);
  } else if (parsed.names_scheme) {
    return fail(code::INVALID, in_quotes(text), " names a registry, but no repository in it");
  }
  if (const size_t colon = text.find(':'); colon != text.npos) {
    parsed.tag = text.substr(colon + 1);
    text = text.substr(0, colon);
  }
  parsed.repository = lower_case(text);
  if (!is_repository(parsed.repository)) {
    return fail(code::INVALID, in_quotes(text), " is not the name of a repository");
  }
  if (!is_tag(parsed.tag)) return fail(code::INVALID, in_quotes(parsed.tag), " is not a tag");

  const bool is_hub = parsed.registry == docker_hub;
  if (is_hub && text.find('/') == text.npos) parsed.repository.insert(0, "library/");
  parsed.place = SPACE_TRY(parse_host(is_hub ? docker_hub_host : parsed.registry));
  parsed.place.is_tls = scheme != "http";
  return parsed;
}

}  // namespace space::registry
