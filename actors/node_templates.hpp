#pragma once

#include "actors/node_warm_pool.hpp"
#include "actors/support/job_list.hpp"
#include "runtime/node/session_directory.hpp"
#include "runtime/node/snapshot_catalog.hpp"
#include "runtime/node/template_catalog.hpp"

namespace space {

/// The part of the node actor that keeps templates and supervises import jobs.
class node_templates {
 public:
  node_templates(actor_state& owner, local_node::pointer self, warm_pool& pool,
                 const session_directory& sessions, const snapshot_catalog& snapshots)
      : owner_(owner), self_(self), pool_(pool), sessions_(sessions), snapshots_(snapshots) {}

  const template_catalog& catalog() const { return catalog_; }

  /// For a template that the store has already.
  void enter(const pb::TemplateRecord& record);

  /// For what other nodes have changed.
  task<> reload();

  /// In a cluster, fetches its files unless they are here. Something must need them already.
  task<> provide(std::string digest);

  result<stream_end> start_import(const std::string& tenant, pb::ImportTemplate request,
                                  const stream_end& client);
  task<pb::Template> publish(template_unpacked unpacked);
  task<pb::Done> remove(std::string tenant, std::string name);

  /// Deletes a template's files if no name, session or snapshot needs them any more.
  void collect(const std::string& digest);

  void list_jobs(std::vector<supervised_actor>& into) const { jobs_.list(into); }

 private:
  task<> pin_while_named(std::string digest);

  actor_state& owner_;
  local_node::pointer self_;
  warm_pool& pool_;
  const session_directory& sessions_;
  const snapshot_catalog& snapshots_;
  template_catalog catalog_;
  turnstile changes_{owner_};
  job_list<relay_actor> jobs_{owner_, "imports", services::max_imports};
};

}  // namespace space
