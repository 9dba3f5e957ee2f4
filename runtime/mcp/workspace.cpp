#include "runtime/mcp/workspace.hpp"

#include "runtime/cli/console.hpp"
#include "runtime/cli/copying.hpp"
#include "runtime/os/text.hpp"

namespace space::mcp {
namespace {

constexpr size_t max_snapshots = 1000;

result<> unless_gone(result<> outcome) {
  if (!outcome && outcome.error().code == code::NOT_FOUND) return {};
  return outcome;
}

}  // namespace

std::string workspace::main_session() const {
  const std::lock_guard lock(mutex_);
  return main_;
}

std::vector<std::string> workspace::sessions() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> ids(branches_.begin(), branches_.end());
  if (!main_.empty()) ids.push_back(main_);
  return ids;
}

void workspace::announce(const std::string& session) const {
  if (plan_.keep) cli::say("keeping session " + session);
}

result<std::string> workspace::session(client& node, std::string_view asked) {
  if (std::string id = lower_case(trim(asked)); !id.empty() && id != "main") {
    if (std::ranges::count(sessions(), id) > 0) return id;
    return fail(code::NOT_FOUND, "this server has no session ", in_quotes(asked),
                "; leave `session` out for the main one");
  }
  if (std::string id = main_session(); !id.empty()) return id;
  const std::lock_guard only_one(creating_);
  if (std::string id = main_session(); !id.empty()) return id;
  pb::CreateSession request = plan_.session;
  request.set_ttl_ms(ttl_ms());
  const result<std::string> made = cli::create_with_files(node, request, plan_.copies);
  if (!made && made.error().code == code::EXISTS && !request.name().empty()) {
    return fail(code::EXISTS, made.error().message, "; it may hold an earlier server's work, and ",
                "only the user can remove it, with 'space rm ", request.name(), "'");
  }
  const std::string id = SPACE_TRY(made);
  announce(id);
  const std::lock_guard lock(mutex_);
  return main_ = id;
}

result<std::string> workspace::snapshot(std::string_view asked) const {
  std::string id = lower_case(trim(asked));
  const std::lock_guard lock(mutex_);
  if (snapshots_.contains(id) || undo_snapshots_.contains(id)) return id;
  return fail(code::NOT_FOUND, "this server has no snapshot ", in_quotes(asked));
}

result<pb::Snapshot> workspace::take_snapshot(client& node, const pb::TakeSnapshot& request) {
  if (const std::lock_guard lock(mutex_); snapshots_.size() >= max_snapshots) {
    return fail(code::LIMIT, "this server has taken its ", max_snapshots, " snapshots");
  }
  pb::Snapshot taken = SPACE_TRY(node.snapshot(request));
  const std::lock_guard lock(mutex_);
  snapshots_.insert(taken.id());
  return taken;
}

result<pb::Snapshot> workspace::roll_back(client& node, const pb::Rollback& request) {
  pb::Snapshot replaced = SPACE_TRY(node.rollback(request));
  const std::lock_guard lock(mutex_);
  undo_snapshots_.insert(replaced.id());
  return replaced;
}

result<pb::SessionList> workspace::branch(client& node, const pb::Branch& request) {
  const std::lock_guard only_one(creating_);
  if (const std::lock_guard lock(mutex_);
      std::cmp_greater(branches_.size() + request.count(), max_branches)) {
    return fail(code::LIMIT, "at most ", max_branches, " branches can exist, and there are ",
                branches_.size(), "; remove some");
  }
  pb::SessionList made = SPACE_TRY(node.branch(request));
  for (const pb::Session& each : made.sessions()) {
    announce(each.id());
    const std::lock_guard lock(mutex_);
    branches_.insert(each.id());
  }
  for (const pb::Session& each : made.sessions()) {
    if (ttl_ms() > 0) SPACE_TRY(node.keep(each.id(), ttl_ms()));
  }
  return made;
}

result<> workspace::remove_branch(client& node, std::string_view asked) {
  const std::string id = lower_case(trim(asked));
  if (const std::lock_guard lock(mutex_); !branches_.contains(id)) {
    return fail(code::NOT_FOUND, "this server has no branch ", in_quotes(asked));
  }
  SPACE_TRY(unless_gone(node.remove(id)));
  const std::lock_guard lock(mutex_);
  branches_.erase(id);
  return {};
}

result<pb::CreateSession> workspace::plan_beside(client& node, const std::string& session) const {
  pb::CreateSession request = plan_.session;
  request.clear_name();
  request.clear_defaults();
  request.set_lifetime(pb::WITH_CLIENT);
  *request.mutable_network() = SPACE_TRY(node.inspect(session)).network();
  return request;
}

bool workspace::notice_loss(client& node) {
  const std::string id = main_session();
  if (id.empty()) return false;
  const result<pb::Session> found = node.inspect(id);
  if (found || found.error().code != code::NOT_FOUND) return false;
  const std::lock_guard lock(mutex_);
  if (main_ == id) main_.clear();
  return true;
}

void workspace::renew_leases() {
  const std::vector<std::string> ids = sessions();
  if (!has_leases() || ids.empty()) return;
  result<client> node = client::connect();
  if (!node) return cli::say(node.error().message);
  cli::try_each(ids, [&](const std::string& id) { return unless_gone(node->keep(id, ttl_ms())); });
}

/// An agent restarts for many reasons. Its files stay, but no process goes on using its secrets.
result<> workspace::set_aside(client& node, const std::string& session) const {
  if (has_leases()) SPACE_TRY(node.keep(session, ttl_ms()));
  pb::ChangeState request;
  request.set_session(session);
  request.set_state(pb::SUSPENDED);
  request.set_files_only(true);
  SPACE_TRY(node.change_state(request));
  cli::say(concat("the files of session ", session,
                  has_leases() ? " stay for a day" : " stay until its --ttl", "; 'space rm ",
                  session, "' removes them"));
  return {};
}

int workspace::close() {
  std::vector<std::string> ids = sessions();
  const std::lock_guard lock(mutex_);
  ids.insert(ids.begin(), snapshots_.begin(), snapshots_.end());
  if (plan_.keep || ids.empty()) return 0;
  result<client> node = client::connect();
  return cli::try_each(ids, [&](const std::string& id) -> result<> {
    if (!node) return within(node.error(), "remove ", id);
    if (id == main_ && may_hold_work) return unless_gone(set_aside(*node, id));
    return unless_gone(snapshots_.contains(id) ? node->remove_snapshot(id) : node->remove(id));
  });
}

}  // namespace space::mcp
