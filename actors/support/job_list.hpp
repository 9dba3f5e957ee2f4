#pragma once

#include "actors/support/actor_state.hpp"

namespace space {

/// Actors that each serve one tenant's request, for as long as they live. No tenant may have more
/// than half of the places.
template <class Handle>
class job_list {
 public:
  job_list(actor_state& owner, const char* what, size_t places)
      : owner_(owner), what_(what), places_(places) {}

  result<> check_room(const std::string& tenant) const {
    if (jobs_.size() < places_ && jobs_.count(tenant) < places_ / 2) return {};
    return fail(code::LIMIT, "too many ", what_, " at once: ", places_ / 2, " for a tenant, ",
                places_, " for the node");
  }

  void add(const std::string& tenant, const Handle& job) {
    owner_.watch(job.address(), [this, place = jobs_.emplace(tenant, job)](
                                    const caf::error& /*reason*/) { jobs_.erase(place); });
  }

  auto of_tenant(const std::string& tenant) const { return jobs_.equal_range(tenant); }

  void list(std::vector<supervised_actor>& into) const {
    for (const auto& [tenant, job] : jobs_) into.emplace_back(job);
  }

 private:
  actor_state& owner_;
  const char* what_;
  size_t places_;
  std::multimap<std::string, Handle> jobs_;
};

}  // namespace space
