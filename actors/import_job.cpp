// An import job feeds a client's layers to the launcher's unpacker, and has the result published.
#include "actors/local_interfaces.hpp"
#include "runtime/cluster/member.hpp"
#include "runtime/node/private_state.hpp"
#include "runtime/node/template_catalog.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

class import_job : public actor_state {
 public:
  using interface = relay_actor;

  import_job(interface::pointer self, services& shared, local_node node, std::string tenant,
             pb::ImportTemplate request, stream_end client)
      : actor_state(self, shared, "import-job"),
        node_(std::move(node)),
        tenant_(std::move(tenant)),
        request_(std::move(request)),
        client_(std::move(client)) {
    follow(node_.address());
    follow(client_.peer.address());
    detach(run());
  }

  interface::behavior_type behavior() {
    return {on_get_status(), on_stop_actor(), [this](frame& arrived) {
              if (arrived.kind == frame_kind::close) return quit();
              if (arrived.kind == frame_kind::credit) return;
              queue_.push_back(std::move(arrived));
              if (queue_.size() == 1) feed();
            }};
  }

 private:
  void describe(pb::ActorStatus& status) const override {
    status.set_name(request_.name());
    status.set_state(concat(format_size(fed_bytes_), " received"));
  }

  task<> run() {
    const auto imported = co_await import();
    pb::Reply reply;
    if (imported) *reply.mutable_template_info() = *imported;
    tell(client_.peer, close_frame(client_.stream, imported ? reply : to_reply(imported.error())));
    quit();
    co_return {};
  }

  task<pb::Template> import() {
    SPACE_CO_TRY(sockets, os::make_socket_pair(SOCK_STREAM));
    unpacker_ = std::move(sockets.ours);
    writable_.emplace(host.loop, unpacker_.get());

    pb::UnpackTemplate order;
    *order.mutable_request() = request_;
    order.set_max_bytes(host.settings.template_size);
    order.set_ca_certificate(host.kept.authority.certificate);
    order.set_public_roots(host.kept.public_roots);
    auto unpack = [&host = host, order,
                   input = std::make_shared<os::unique_fd>(
                       std::move(sockets.theirs))]() -> result<template_unpacked> {
      template_unpacked made{.draft = random_hex(16)};
      *made.record.mutable_info() =
          SPACE_TRY(host.templates.unpack(made.draft, order, input->get()));
      made.ownership = std::make_shared<provisional>([&host, draft = made.draft] {
        host.run_chore(host.chores, "cannot remove a template's draft",
                       [&host, draft] { return host.backends.delete_template(draft); });
      });
      if (host.cluster)
        SPACE_TRY(host.cluster->files.upload_template(made.draft, made.record.info().digest()));
      return made;
    };
    SPACE_CO_TRY(made, co_await run_on(host.imports, unpack));

    made.record.set_tenant(tenant_);
    pb::Template& info = *made.record.mutable_info();
    info.set_name(request_.name());
    *info.mutable_defaults() = request_.defaults();
    if (request_.has_startup()) *info.mutable_startup() = request_.startup();
    info.set_created_unix_ms(unix_ms_now());
    info.set_shared(tenant_ == operator_tenant);
    co_return co_await ask<pb::Template>(node_, std::move(made));
  }

  void feed() {
    while (!queue_.empty() && writable_) {
      const frame& first = queue_.front();
      if (first.kind == frame_kind::data) {
        const bytes rest = first.payload.after(fed_of_first_);
        const ssize_t count =
            ::send(unpacker_.get(), rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0 && errno == EAGAIN)
          return writable_->when_writable(inside([this] { feed(); }));
        if (count < 0) return;  // The unpacker has given up, and will say why.
        fed_bytes_ += count;
        fed_of_first_ += count;
        if (fed_of_first_ < first.payload.size()) continue;
      } else if (parse<pb::Event>(first).value_or(pb::Event()).has_end_input()) {
        ::shutdown(unpacker_.get(), SHUT_WR);
      }
      tell(client_.peer, credit_frame(client_.stream, first.cost()));
      queue_.pop_front();
      fed_of_first_ = 0;
    }
  }

  local_node node_;
  std::string tenant_;
  pb::ImportTemplate request_;
  stream_end client_;
  os::unique_fd unpacker_;
  std::optional<event_loop::watcher> writable_;
  std::deque<frame> queue_;
  size_t fed_of_first_ = 0;
  uint64_t fed_bytes_ = 0;
};

}  // namespace

relay_actor spawn_import_job(services& host, const local_node& node, std::string tenant,
                             pb::ImportTemplate request, stream_end client) {
  return spawn_actor<import_job>(node.home_system(), host, node, std::move(tenant),
                                 std::move(request), std::move(client));
}

}  // namespace space
