// The typed interfaces of SPACE's actors: the protocol of a cluster.
//
// Every message here can cross hosts, so none holds a descriptor or a pointer. A `std::string` that
// leads a request is the tenant, which the client's connection has proved. A failure is a
// caf::error of category "space": see messages/caf_support.hpp.
#pragma once

#include <caf/typed_actor.hpp>

#include "messages/caf_support.hpp"
#include "messages/frame.hpp"
#include "messages/scheduling.pb.h"

namespace space {

using caf::reacts_to;
using caf::replies_to;

/// Every actor. Both messages pass down the supervision tree.
using supervised_actor =
    caf::typed_actor<replies_to<pb::GetStatus>::with<pb::ActorStatus>, reacts_to<pb::StopActor>>;

/// Takes the frames of streams, numbered as it numbers them. CAF has no back-pressure, so a sender
/// keeps within `stream_window` of the credit frames that come back.
using stream_peer = caf::typed_actor<reacts_to<frame>>;

/// Where the frames of one stream go. The stream ends with a close frame, or with either peer.
struct stream_end {
  stream_peer peer;
  uint32_t stream = 0;
};

template <class Inspector>
typename Inspector::result_type inspect(Inspector& visit, stream_end& end) {
  return visit(caf::meta::type_name("stream_end"), end.peer, end.stream);
}

using hold_atom = caf::atom_constant<caf::atom("hold")>;

using session_actor = supervised_actor::extend<
    replies_to<pb::InspectSession>::with<pb::Session>,
    replies_to<pb::RemoveSession>::with<pb::Done>, replies_to<pb::KeepSession>::with<pb::Done>,
    replies_to<pb::ChangeState>::with<pb::Session>,
    replies_to<pb::TakeSnapshot>::with<pb::Snapshot>,
    // The reply is the snapshot of what it replaced.
    replies_to<pb::Rollback>::with<pb::Snapshot>, replies_to<pb::ChangeNetwork>::with<pb::Session>,
    replies_to<pb::HandOver>::with<pb::Done>,
    // Opens a stream to the guest, waking the session if need be.
    replies_to<pb::SessionCall, stream_end>::with<stream_end>,
    // A session that ends with its client ends when this actor exits normally.
    reacts_to<hold_atom, stream_peer>>;

/// What tenants ask of the cluster. The scheduler routes it, and a node carries it out.
using control_actor = supervised_actor::extend<
    // The peer holds the session, as above. It may be null.
    replies_to<std::string, pb::CreateSession, stream_peer>::with<pb::Session>,
    replies_to<std::string, pb::FindSession>::with<session_actor>,
    replies_to<std::string, pb::ListSessions>::with<pb::SessionList>,
    replies_to<std::string, pb::Branch>::with<pb::SessionList>,
    replies_to<std::string, pb::ListSnapshots>::with<pb::SnapshotList>,
    replies_to<std::string, pb::RemoveSnapshot>::with<pb::Done>,
    replies_to<std::string, pb::ReadSnapshot, stream_end>::with<stream_end>,
    // The empty tenant is all of them.
    replies_to<std::string, pb::Subscribe, stream_end>::with<stream_end>,
    replies_to<std::string, pb::ImportTemplate, stream_end>::with<stream_end>,
    replies_to<std::string, pb::ListTemplates>::with<pb::TemplateList>,
    replies_to<std::string, pb::RemoveTemplate>::with<pb::Done>,
    replies_to<std::string, pb::Diagnose>::with<pb::Diagnosis>,
    replies_to<std::string, pb::SetSecret>::with<pb::Secret>,
    replies_to<std::string, pb::ListSecrets>::with<pb::SecretList>,
    replies_to<std::string, pb::RemoveSecret>::with<pb::Done>,
    replies_to<std::string, pb::BeginLogin>::with<pb::Login>,
    replies_to<std::string, pb::FinishLogin>::with<pb::Login>,
    replies_to<std::string, pb::ReadAudit, stream_end>::with<stream_end>,
    replies_to<std::string, pb::VerifyAudit>::with<pb::AuditReport>,
    replies_to<std::string, pb::CreateKey>::with<pb::ApiKey>,
    replies_to<std::string, pb::ListKeys>::with<pb::ApiKeyList>,
    replies_to<std::string, pb::RemoveKey>::with<pb::Done>>;

/// Every spaced has one, and any will do. The leader's places sessions.
using scheduler_actor = control_actor::extend<
    // For operators.
    replies_to<pb::ListNodes>::with<pb::NodeList>, replies_to<pb::GetTrees>::with<pb::Trees>,
    replies_to<pb::GetPools>::with<pb::PoolList>, replies_to<pb::ListTenants>::with<pb::TenantList>,
    replies_to<pb::Drain>::with<pb::DrainProgress>, replies_to<pb::Undrain>::with<pb::Done>,
    replies_to<pb::ForgetNode>::with<pb::Done>,
    // For the cluster's other actors.
    replies_to<pb::Place>::with<pb::Placement>, reacts_to<pb::Placement>,
    replies_to<pb::Refresh>::with<pb::Done>>;

using lifecycle_sink = caf::typed_actor<reacts_to<pb::Lifecycle>>;

/// What schedulers ask of a node.
using node_actor = control_actor::extend<
    replies_to<pb::Adopt>::with<session_actor>, replies_to<pb::Refresh>::with<pb::Done>,
    replies_to<pb::GetPools>::with<pb::PoolList>, replies_to<pb::ListTenants>::with<pb::TenantList>,
    replies_to<std::string, pb::FindTemplate>::with<pb::Template>, reacts_to<pb::Revoked>,
    // It gets that tenant's events for as long as it lives.
    reacts_to<std::string, lifecycle_sink>>;

/// How one spaced introduces itself to another.
struct peer_actors {
  std::string name;
  supervised_actor root;
  scheduler_actor scheduler;
  node_actor node;
};

template <class Inspector>
typename Inspector::result_type inspect(Inspector& visit, peer_actors& peer) {
  return visit(caf::meta::type_name("peer_actors"), peer.name, peer.root, peer.scheduler,
               peer.node);
}

/// The root of one spaced, and the actor that it publishes.
using daemon_actor = supervised_actor::extend<replies_to<pb::GetScheduler>::with<scheduler_actor>,
                                              replies_to<peer_actors>::with<peer_actors>>;

/// All that travels between hosts. An unlisted type would arrive as an empty message.
using wire_types = std::tuple<
    pb::GetStatus, pb::ActorStatus, pb::StopActor, pb::GetScheduler, pb::InspectSession,
    pb::RemoveSession, pb::KeepSession, pb::SessionCall, pb::CreateSession, pb::FindSession,
    pb::ListSessions, pb::ImportTemplate, pb::ListTemplates, pb::RemoveTemplate, pb::Diagnose,
    pb::Session, pb::Done, pb::SessionList, pb::TemplateList, pb::Diagnosis, pb::ChangeState,
    pb::TakeSnapshot, pb::Rollback, pb::Branch, pb::ListSnapshots, pb::RemoveSnapshot,
    pb::ReadSnapshot, pb::Subscribe, pb::Snapshot, pb::SnapshotList, pb::Lifecycle,
    pb::ChangeNetwork, pb::SetSecret, pb::ListSecrets, pb::RemoveSecret, pb::BeginLogin,
    pb::FinishLogin, pb::ReadAudit, pb::VerifyAudit, pb::CreateKey, pb::ListKeys, pb::RemoveKey,
    pb::Secret, pb::SecretList, pb::Login, pb::AuditReport, pb::ApiKey, pb::ApiKeyList,
    pb::HandOver, pb::ListNodes, pb::NodeList, pb::GetTrees, pb::Trees, pb::GetPools, pb::PoolList,
    pb::ListTenants, pb::TenantList, pb::Drain, pb::DrainProgress, pb::Undrain, pb::ForgetNode,
    pb::Place, pb::Placement, pb::Refresh, pb::Adopt, pb::FindTemplate, pb::Template, pb::Revoked>;

}  // namespace space
