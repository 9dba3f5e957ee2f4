#include "runtime/secrets/placeholder.hpp"

#include <algorithm>

#include "runtime/os/text.hpp"

namespace space::secrets {
namespace {

constexpr std::string_view known_prefixes =
    "sk- sk-ant- sk-ant-api03- sk-ant-oat01- sk-ant-admin01- sk-proj- sk-svcacct- sk-admin- "
    "sk-or-v1- gsk_ xai- pplx- r8_ hf_ nvapi- tvly- lsv2_pt_ lsv2_sk_ AIza ya29. "
    "ghp_ gho_ ghu_ ghs_ github_pat_ glpat- gldt- glptt- glrt- ATATT3 lin_api_ ntn_ "
    "xoxb- xoxp- xoxe.xoxb- xoxe.xoxp- xapp- SG. xkeysib- shpat_ "
    "sk_live_ sk_test_ rk_live_ rk_test_ npm_ pypi- rubygems_ dckr_pat_ "
    "dop_v1_ doo_v1_ hvs. dapi dp.pt. glsa_ glc_ sntrys_ sntryu_ pul- PMAK- NRAK- pscale_tkn_";

constexpr std::string_view alphabet =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

constexpr size_t max_prefix_bytes = 32;
constexpr size_t min_key_body_bytes = 16;
constexpr size_t min_body_bytes = 24;
constexpr size_t min_plain_bytes = 32;
constexpr size_t max_placeholder_bytes = 512;

bool is_made_of_alphabet_and(std::string_view others, std::string_view text) {
  return text.find_first_not_of(concat(alphabet, others)) == std::string_view::npos;
}

bool is_shaped_like_a_key(std::string_view value) {
  return is_made_of_alphabet_and("-_.~+/=", value);
}

/// A key's length is as public as its prefix. That of a password is not.
size_t length_to_show(std::string_view prefix, std::string_view value) {
  if (!prefix.empty() && value.starts_with(prefix)) return value.size();
  if (!is_shaped_like_a_key(value)) return min_plain_bytes;
  return std::max(min_plain_bytes, (value.size() + 7) / 8 * 8);
}

}  // namespace

std::string_view public_prefix(std::string_view value) {
  std::string_view longest;
  if (!is_shaped_like_a_key(value)) return longest;
  for (const std::string_view prefix : split(known_prefixes, " ")) {
    if (value.starts_with(prefix) && prefix.size() > longest.size() &&
        value.size() >= prefix.size() + min_key_body_bytes)
      longest = prefix;
  }
  return longest;
}

result<std::string> parse_prefix(std::string_view typed) {
  const std::string_view prefix = trim(typed);
  // No client library escapes these.
  if (prefix.size() <= max_prefix_bytes && is_made_of_alphabet_and("-_.", prefix))
    return std::string(prefix);
  return fail(code::INVALID, "a placeholder's prefix is at most ", max_prefix_bytes,
              " letters, digits and -_.");
}

std::string make_placeholder(const sealer& key, std::string_view tenant, std::string_view name,
                             std::string_view prefix, std::string_view value) {
  const size_t length = std::clamp(length_to_show(prefix, value), prefix.size() + min_body_bytes,
                                   max_placeholder_bytes);
  // With the shape in it, an earlier placeholder of this name is no part of a later one.
  const std::string context =
      concat("placeholder ", lower_case(name), ' ', prefix, ' ', length, ' ', tenant, ' ');
  std::string placeholder(prefix);
  while (placeholder.size() < length) {
    for (const unsigned char each : key.derive(concat(context, placeholder.size())))
      placeholder += alphabet[each % alphabet.size()];
  }
  placeholder.resize(length);
  return placeholder;
}

}  // namespace space::secrets
