#include "runtime/egress/policy.hpp"

#include <algorithm>

namespace space::egress {
namespace {

bool is_exact(const grant& given) {
  return !given.rule.is_wildcard() && given.rule.scheme != scheme::web;
}

bool carries_secret(const grant* given) { return given->secret != nullptr; }

bool admits(const rule& given, const http_request& request) {
  return given.admits(request.is_tls, request.method, request.path) &&
         (given.methods.empty() || !request.overrides_method) &&
         (given.path.empty() || !request.overrides_path);
}

/// Empty if there is no such rule.
std::string valid_or_none(const std::string& text) {
  const auto parsed = parse_rule(text);
  return parsed ? parsed->text : "";
}

}  // namespace

passage::passage(std::shared_ptr<const permissions> all, destination to)
    : target(std::move(to)), all_(std::move(all)) {
  needles hidden;
  const auto names_target = [this](const rule& each) { return each.names(target.host); };
  for (const grant& each : all_->grants) {
    if (each.rule.covers(target)) grants_.push_back(&each);
    // On any of its host's ports: an echo need not come back where the secret went in.
    if (each.secret && names_target(each.rule)) hidden.include(each.secret->spellings);
  }
  for (const shared_secret& former : all_->former_secrets) {
    if (std::ranges::any_of(former->hosts, names_target)) hidden.include(former->spellings);
  }
  if (!hidden.empty()) scrubbed = std::make_shared<needles>(std::move(hidden));
  if (grants_.empty()) return;
  std::ranges::stable_partition(grants_, [](const grant* each) { return is_exact(*each); });

  const auto has = [this](auto condition) { return std::ranges::any_of(grants_, condition); };
  const auto is_inspected = [](const grant* each) { return each->rule.is_inspected(); };
  const auto is_tcp = [](const grant* each) { return each->rule.scheme == scheme::tcp; };
  const bool inspects = has(carries_secret) || (has(is_inspected) && !has(is_tcp));
  handled = inspects ? handling::inspected : handling::opaque;
  if (has(is_inspected) || has(is_tcp)) {
    std::erase_if(grants_, [&](const grant* each) {
      return each->rule.scheme == scheme::web || (!inspects && is_inspected(each));
    });
  }
}

std::string passage::http_rule() const {
  const bool needs_port = !target.has_web_port() || target.host == node_host;
  return valid_or_none(needs_port ? target.text() : target.host);
}

refusal passage::refuse(bool is_http) const {
  static const network stand_ins = parse_network("198.18.0.0/15").value();
  const std::string rule = is_http ? http_rule() : valid_or_none("tcp://" + target.text());
  const auto literal = parse_address(target.host);
  if (rule.empty()) return {"link-local, metadata and multicast addresses are always refused", ""};
  if (literal && stand_ins.contains(*literal))
    return {"that address stood for a name that the sandbox has forgotten; look it up again", ""};
  if (const auto beyond = literal ? check(grant(), {*literal}) : std::nullopt) return *beyond;
  return {"no rule allows it" + all_->lapsed, rule};
}

refusal passage::needs_opaque(std::string_view cause) const {
  const auto bound = std::ranges::find_if(grants_, carries_secret);
  if (bound == grants_.end()) return {std::string(cause), valid_or_none("tcp://" + target.text())};
  return {concat(cause, "; it must be inspected while the session has the ", (*bound)->source), ""};
}

tl::expected<approval, refusal> passage::decide(const http_request& request) const {
  if (handled == handling::denied) return tl::unexpected(refuse(true));
  approval allowed;
  for (const grant* each : grants_) {
    if (!admits(each->rule, request)) continue;
    if (allowed.by == nullptr) allowed.by = each;
    if (each->secret && (request.is_tls || each->rule.scheme == scheme::http) &&
        std::ranges::count(allowed.secrets, each->secret) == 0)
      allowed.secrets.push_back(each->secret);
  }
  if (allowed.by != nullptr) return allowed;

  constexpr size_t max_named = 5;
  std::string reason = "it is allowed only as";
  for (const grant* each : std::span(grants_).first(std::min(grants_.size(), max_named)))
    reason += concat(each == grants_.front() ? " '" : ", '", each->rule.text, '\'');
  if (grants_.size() > max_named) reason += " and more";
  const bool is_disguised = request.overrides_method || request.overrides_path;
  if (is_disguised) reason += ", and a header overrides its method or path, or asks for an upgrade";
  if (is_ambiguous_path(request.path)) reason += ", and its path has . or .. in it";
  // A star in the path would allow more than was asked for.
  const bool can_name = !is_disguised && request.path.find('*') == std::string_view::npos;
  const std::string narrow =
      can_name ? valid_or_none(concat(request.method, ' ', http_rule(), request.path)) : "";
  return tl::unexpected(refusal{reason + all_->lapsed, narrow.empty() ? http_rule() : narrow});
}

std::optional<refusal> passage::check(const grant& by, const located& found) const {
  const address_kind kind = kind_of(found.place);
  if (kind == address_kind::forbidden)
    return refusal{
        "it leads to a link-local, metadata or multicast address, which is always refused", ""};
  if (found.is_own && found.is_reserved) return refusal{"SPACE's own ports are always refused", ""};
  if (kind == address_kind::public_internet && !found.is_own) return std::nullopt;
  if (!all_->ceiling.has_all &&
      std::ranges::none_of(all_->ceiling.networks,
                           [&](const network& each) { return each.contains(found.place); })) {
    return refusal{
        "it leads to a private address, which an API key reaches only if the operator "
        "lists it in the tenant's private_networks",
        ""};
  }
  if (is_exact(by)) return std::nullopt;
  return refusal{
      concat("it leads to a private address, and '", by.rule.text, "' allows only public ones"),
      by.rule.scheme == scheme::tcp ? "tcp://" + target.text() : http_rule()};
}

bool passage::has_secret(const std::string& name) const {
  return std::ranges::any_of(
      grants_, [&](const grant* each) { return each->secret && each->secret->name == name; });
}

}  // namespace space::egress
