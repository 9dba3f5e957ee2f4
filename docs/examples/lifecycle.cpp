// Usage: space-example IDENTITY-FOLDER HOST:PORT
// Starts, pauses, snapshots, branches and destroys a session from any host, through the typed
// actors of messages/actors.hpp. A request that an actor does not take would not compile.
#include <iostream>

#include "actors/support/blocking.hpp"
#include "actors/support/cluster_config.hpp"
#include "runtime/client/address.hpp"
#include "runtime/cluster/identity.hpp"

namespace {

using namespace space;

const std::string tenant = "root";  // An operator may act for any.

result<session_actor> find_session(const caf::scoped_actor& self, const scheduler_actor& scheduler,
                                   const std::string& id) {
  pb::FindSession find;
  find.set_session(id);
  return ask_and_wait<session_actor>(self, scheduler, tenant, find);
}

result<> live_and_die(const caf::scoped_actor& self, const scheduler_actor& scheduler) {
  pb::CreateSession create;
  create.set_may_share_kernel(true);
  const auto made =
      SPACE_TRY(ask_and_wait<pb::Session>(self, scheduler, tenant, create, stream_peer()));
  std::cout << "started " << made.id() << " on " << made.node() << '\n';

  // This handle reaches the session's own actor, on whichever node that is.
  const session_actor session = SPACE_TRY(find_session(self, scheduler, made.id()));
  pb::ChangeState pause;
  pause.set_state(pb::PAUSED);
  SPACE_TRY(ask_and_wait<pb::Session>(self, session, pause));
  std::cout << "paused " << made.id() << '\n';

  const auto snapshot = SPACE_TRY(ask_and_wait<pb::Snapshot>(self, session, pb::TakeSnapshot()));
  std::cout << "took " << snapshot.id() << '\n';

  pb::Branch branch;
  branch.set_source(snapshot.id());
  branch.set_may_share_kernel(true);
  const pb::Session copy =
      SPACE_TRY(ask_and_wait<pb::SessionList>(self, scheduler, tenant, branch)).sessions(0);
  std::cout << "branched " << copy.id() << " on " << copy.node() << '\n';

  for (const std::string& id : {copy.id(), made.id()}) {
    const session_actor doomed = SPACE_TRY(find_session(self, scheduler, id));
    SPACE_TRY(ask_and_wait<pb::Done>(self, doomed, pb::RemoveSession()));
    std::cout << "destroyed " << id << '\n';
  }
  pb::RemoveSnapshot remove;  // It would outlive them.
  remove.set_snapshot(snapshot.id());
  SPACE_TRY(ask_and_wait<pb::Done>(self, scheduler, tenant, remove));
  return {};
}

result<> join(const std::string& identity_folder, const std::string& host_and_port) {
  const node_address address = SPACE_TRY(parse_address("tls://" + host_and_port));
  cluster_config config;
  SPACE_TRY(config.present(SPACE_TRY(cluster::load_identity(identity_folder)).tls));
  caf::actor_system system(config);
  const caf::scoped_actor self(system);
  const daemon_actor daemon = SPACE_TRY(reach_daemon(system, address.host, address.port));
  const auto scheduler = SPACE_TRY(ask_and_wait<scheduler_actor>(self, daemon, pb::GetScheduler()));
  return live_and_die(self, scheduler);
}

}  // namespace

int main(int count, char** values) {
  const result<> outcome =
      count == 3 ? join(values[1], values[2])
                 : fail(code::INVALID, "usage: space-example IDENTITY-FOLDER HOST:PORT");
  if (!outcome) std::cerr << outcome.error().message << '\n';
  return outcome ? 0 : 1;
}
