#include "runtime/node/template_catalog.hpp"

#include <algorithm>

#include "runtime/node/quotas.hpp"
#include "runtime/node/session_rules.hpp"
#include "runtime/os/text.hpp"

namespace space {

result<pb::Template> template_catalog::find(const std::string& tenant,
                                            std::string_view name_or_digest) const {
  const std::string wanted =
      trim(name_or_digest).empty() ? "default" : canonical_name(name_or_digest);
  for (const std::string& owner : {tenant, operator_tenant}) {
    const auto own = by_tenant_.find(owner);
    if (own == by_tenant_.end()) continue;
    for (const auto& [name, info] : own->second) {
      if (name == wanted || info.digest() == wanted) return info;
    }
  }
  return fail(code::NOT_FOUND, "template ", in_quotes(wanted),
              " not found; see `space template ls`, or add it with `space template import`");
}

result<pb::Template> template_catalog::find_own(const std::string& tenant,
                                                std::string_view name) const {
  if (trim(name).empty()) return fail(code::INVALID, "no template named");
  pb::Template found = SPACE_TRY(find(tenant, name));
  if (found.shared() && tenant != operator_tenant) {
    return fail(code::DENIED, "template ", in_quotes(found.name()), " is the operator's");
  }
  return found;
}

pb::TemplateList template_catalog::list(const std::string& tenant) const {
  std::map<std::string, pb::Template> visible;
  for (const std::string& owner : {tenant, operator_tenant}) {
    const auto own = by_tenant_.find(owner);
    if (own != by_tenant_.end()) visible.insert(own->second.begin(), own->second.end());
  }
  pb::TemplateList listed;
  for (auto& [name, info] : visible) *listed.add_templates() = std::move(info);
  return listed;
}

result<> template_catalog::check_room(const std::string& tenant, const std::string& name,
                                      const config& node) const {
  constexpr size_t max_per_tenant = 1000;
  const auto own = by_tenant_.find(tenant);
  if (own == by_tenant_.end() || own->second.contains(name)) return {};
  SPACE_TRY(quotas(node, tenant).check_templates(own->second.size()));
  if (own->second.size() < max_per_tenant) return {};
  return fail(code::LIMIT, "you already have ", max_per_tenant, " templates");
}

bool template_catalog::has_digest(const std::string& digest) const {
  return std::ranges::any_of(by_tenant_, [&](const auto& own) {
    return std::ranges::any_of(own.second,
                               [&](const auto& named) { return named.second.digest() == digest; });
  });
}

std::vector<pb::TemplateRecord> template_catalog::all() const {
  std::vector<pb::TemplateRecord> records;
  for (const auto& [tenant, own] : by_tenant_) {
    for (const auto& [name, info] : own) {
      records.emplace_back().set_tenant(tenant);
      *records.back().mutable_info() = info;
    }
  }
  return records;
}

std::string template_catalog::put(const pb::TemplateRecord& record) {
  return std::exchange(by_tenant_[record.tenant()][record.info().name()], record.info()).digest();
}

void template_catalog::remove(const std::string& tenant, const std::string& name) {
  by_tenant_[tenant].erase(name);
}

}  // namespace space
