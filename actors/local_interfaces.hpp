// What the actors of one spaced say to each other beyond messages/actors.hpp, and how each is
// spawned. These messages never leave the process.
#pragma once

#include "actors/support/actor_state.hpp"

namespace space {

// Messages are copied, so what has one owner travels in a shared_ptr.
using shared_sandbox = std::shared_ptr<fresh_sandbox>;
using shared_fd = std::shared_ptr<os::unique_fd>;

struct await_ready {};
struct claim_slot {};

/// Answered with null if none is ready.
struct claim_warm {
  pb::Session session;
  pb::Snapshot origin;
};

struct session_changed {
  pb::SessionRecord record;
  std::string why;  // If the user did not ask for it.
};

struct session_ended {
  std::string id;
  uint64_t peak_memory;
  std::string why;
  bool has_moved = false;
};

/// Time for a rolling snapshot, and to see whether the session is idle.
struct tick {};

/// How many of something a sandbox has.
struct count_in_sandbox {
  enum : uint8_t {
    commands,    // With a client.
    remembered,  // Those, or else all that its guest would list.
    users,       // Clients' streams, and connections that leave it.
  } what;
};

/// Before its processes are saved: hangs up on the guest, and resets the connections that leave
/// the sandbox. Its clients wait to hear what comes of it.
struct part_from_guest {};

/// A snapshot that is not deleted while a copy of this lives. There is none if `pin` is null.
struct pinned_snapshot {
  pb::SnapshotRecord record;
  std::shared_ptr<provisional> pin;
};

/// In a cluster, it is fetched if need be.
struct pin_snapshot {
  std::string tenant;
  std::string id;
  bool even_if_removed = false;
};

/// The snapshot that a session's files continue from.
struct pin_head {
  std::string session;
  std::string token;  // If set, the one that a request with this token took instead.
};

/// Uploads it, and records it as the session's latest.
struct share_snapshot {
  pinned_snapshot taken;
  uint64_t epoch;
};

/// A snapshot of a session as it is now, for a branch or a reader.
struct capture {
  pb::Snapshot::Kind kind;
  bool files_only;
  std::string token;
};

struct await_snapshot {};

struct snapshot_taken {
  pb::SnapshotRecord record;
  std::shared_ptr<provisional> ownership;
};

/// They hold disk that the session needs. The reply says how many there were.
struct drop_rolling_snapshots {
  std::string session;
};

/// The node is short of memory, or no longer is.
struct freeze_for_memory {
  bool frozen;
};

/// For the user of every command, now and until another replaces it. Empty for none.
struct standing_notice {
  std::string text;
};

struct template_unpacked {
  pb::TemplateRecord record;
  std::string draft;
  std::shared_ptr<provisional> ownership;
};

struct node_joined {
  node_actor node;
};

struct start_serving {
  shared_fd listener;
  pb::AdminAccess admin_access;
};

}  // namespace space

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::shared_sandbox)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::await_ready)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::claim_slot)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::claim_warm)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::session_changed)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::session_ended)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::freeze_for_memory)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::standing_notice)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::template_unpacked)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::node_joined)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::start_serving)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::share_snapshot)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::tick)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::count_in_sandbox)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::part_from_guest)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::pinned_snapshot)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::pin_snapshot)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::pin_head)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::capture)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::await_snapshot)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::snapshot_taken)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(space::drop_rolling_snapshots)

namespace space {

namespace egress {
class scope;
class admission;
}  // namespace egress

using local_daemon =
    daemon_actor::extend<replies_to<await_ready>::with<pb::Done>, reacts_to<start_serving>>;
using local_scheduler =
    scheduler_actor::extend<reacts_to<node_joined>, replies_to<peer_actors>::with<peer_actors>>;
using local_node =
    node_actor::extend<replies_to<share_snapshot>::with<pinned_snapshot>,
                       replies_to<await_ready>::with<pb::Done>, reacts_to<session_changed>,
                       reacts_to<session_ended>, replies_to<template_unpacked>::with<pb::Template>,
                       replies_to<pin_snapshot>::with<pinned_snapshot>,
                       replies_to<pin_head>::with<pinned_snapshot>,
                       replies_to<snapshot_taken>::with<pinned_snapshot>,
                       replies_to<drop_rolling_snapshots>::with<uint64_t>,
                       replies_to<claim_warm>::with<shared_sandbox>>;
using local_session = session_actor::extend<reacts_to<freeze_for_memory>, reacts_to<tick>,
                                            replies_to<capture>::with<pinned_snapshot>>;
using relay_actor = supervised_actor::extend_with<stream_peer>;
using sandbox_actor =
    relay_actor::extend<replies_to<pb::GuestRequest, stream_end>::with<stream_end>,
                        reacts_to<standing_notice>, replies_to<count_in_sandbox>::with<uint64_t>,
                        replies_to<part_from_guest>::with<pb::Done>>;
using snapshot_job_actor =
    supervised_actor::extend<replies_to<await_snapshot>::with<pinned_snapshot>>;
using event_feed_actor = relay_actor::extend<reacts_to<pb::Lifecycle>>;
using pool_slot_actor = supervised_actor::extend<replies_to<await_ready>::with<pb::Done>,
                                                 replies_to<claim_slot>::with<shared_sandbox>>;

/// What a warm sandbox is good for.
struct slot_kind {
  /// For a session with those limits.
  static slot_kind of(const services& host, const std::string& backend,
                      const std::string& template_digest, const pb::Limits& limits, bool durable);

  std::string backend;
  std::string template_digest;
  std::string limits;  // A pb::Limits.
  bool durable = true;
  std::string snapshot;  // Whose files it has, if any.

  auto operator<=>(const slot_kind&) const = default;
};

local_scheduler spawn_scheduler(services& host, const local_daemon& daemon);
local_node spawn_node(services& host, const local_daemon& daemon);

/// `admin_access` is null unless the tenant is the operator.
relay_actor spawn_connection(services& host, const daemon_actor& daemon, scheduler_actor scheduler,
                             std::string tenant, bool may_share_kernel, os::unique_fd socket,
                             std::shared_ptr<const pb::AdminAccess> admin_access);

/// With no `channel`, it adopts the sandbox that its record names.
local_session spawn_session(services& host, const local_node& node, pb::SessionRecord record,
                            os::unique_fd channel = {}, stream_peer holder = {});

sandbox_actor spawn_sandbox(services& host, const supervised_actor& session,
                            const pb::SessionRecord& record, std::shared_ptr<egress::scope> network,
                            os::unique_fd channel);

supervised_actor spawn_egress(services& host, const sandbox_actor& sandbox,
                              std::shared_ptr<egress::admission> admitted);

pool_slot_actor spawn_pool_slot(services& host, const local_node& node, slot_kind kind);

relay_actor spawn_import_job(services& host, const local_node& node, std::string tenant,
                             pb::ImportTemplate request, stream_end client);

/// `draft` has all of the record but what the backend will tell.
snapshot_job_actor spawn_snapshot_job(services& host, const supervised_actor& session,
                                      local_node node, pb::SnapshotRecord draft,
                                      snapshot_plan plan);

/// Sends the first of `sides` to the client, in the form that `request` names.
relay_actor spawn_read_job(services& host, const local_node& node,
                           std::vector<pinned_snapshot> sides, pb::ReadFiles request,
                           stream_end client);

event_feed_actor spawn_event_feed(services& host, const local_node& node, std::string tenant,
                                  stream_end client);

}  // namespace space
