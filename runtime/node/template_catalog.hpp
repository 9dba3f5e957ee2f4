#pragma once

#include <map>

#include "messages/cluster.pb.h"
#include "runtime/node/config.hpp"

namespace space {

/// The tenant whose templates are everyone's.
inline const std::string operator_tenant = "root";

/// A user of the node's own socket. All others come by API key.
inline bool is_local_tenant(const std::string& tenant) {
  return tenant == operator_tenant || tenant.starts_with("uid:");
}

/// The names of templates, and who sees which.
class template_catalog {
 public:
  /// By name or digest; the tenant's own come before the operator's. Empty is "default".
  result<pb::Template> find(const std::string& tenant, std::string_view name_or_digest) const;

  /// Only what the tenant may remove.
  result<pb::Template> find_own(const std::string& tenant, std::string_view name) const;

  pb::TemplateList list(const std::string& tenant) const;
  result<> check_room(const std::string& tenant, const std::string& name, const config& node) const;
  bool has_digest(const std::string& digest) const;

  std::vector<pb::TemplateRecord> all() const;

  /// Returns the digest that the name had before, if any.
  std::string put(const pb::TemplateRecord& record);
  void remove(const std::string& tenant, const std::string& name);

 private:
  std::map<std::string, std::map<std::string, pb::Template>> by_tenant_;
};

}  // namespace space
