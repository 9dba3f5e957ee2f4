#include "runtime/cluster/membership.hpp"

#include <algorithm>

#include "runtime/launcher/fence.hpp"
#include "runtime/node/log.hpp"
#include "runtime/os/socket.hpp"

namespace space::cluster {

using launcher::boot_time_ms;

const pb::NodeRecord* view::named(std::string_view name) const {
  const auto found = std::ranges::find(nodes, name, &pb::NodeRecord::name);
  return found == nodes.end() ? nullptr : &*found;
}

const pb::NodeRecord* view::owner_of(uint64_t epoch) const {
  const auto found = std::ranges::find(nodes, epoch, &pb::NodeRecord::epoch);
  return found == nodes.end() || epoch == 0 ? nullptr : &*found;
}

const pb::NodeRecord* view::leader() const {
  const pb::NodeRecord* oldest = nullptr;
  for (const pb::NodeRecord& node : nodes) {
    if (node.epoch() != 0 && (oldest == nullptr || node.epoch() < oldest->epoch())) oldest = &node;
  }
  return oldest;
}

membership::membership(registry& rows, store& shared, pb::NodeRecord own, launcher::handle* fence)
    : rows_(rows),
      shared_(shared),
      fence_(fence),
      name_(own.name()),
      started_unix_ms_(own.started_unix_ms()),
      lease_(own.lease_ms()),
      watch_(lease_.count() / 2),
      own_(std::move(own)) {
  own_.set_beat(static_cast<uint64_t>(started_unix_ms_) << 20);  // Unlike any of the last spaced.
}

membership::~membership() {
  stop();
  {
    const std::lock_guard lock(mutex_);
    renewals_.reset();
  }
  if (fence_keeper_.joinable()) fence_keeper_.join();
}

void membership::stop() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  stopping_.notify_all();
  if (beats_.joinable()) beats_.join();
  tell_fence();
}

// The name's last holder may have died with its state folder, and with no one left to notice.
result<> membership::join() {
  const int64_t give_up_ms = boot_time_ms() + 2 * lease_.count();
  result<> joined = beat();
  for (; !joined && joined.error().code == code::EXISTS && boot_time_ms() < give_up_ms;
       joined = beat()) {
    SPACE_TRY(look_around());
    std::this_thread::sleep_for(beat_interval());
  }
  SPACE_TRY(joined);
  settled_epoch_ = epoch_.load();
  beats_ = std::thread([this] { keep_beating(); });
  if (fence_ != nullptr) fence_keeper_ = std::thread([this] { keep_fence(); });
  return {};
}

void membership::settle(uint64_t epoch) {
  settled_epoch_ = epoch;
  tell_fence();
}

bool membership::holds(uint64_t epoch) const {
  // In this order, since `beat` changes the epoch before the end.
  return boot_time_ms() < ends_ms_ && epoch == epoch_ && epoch == settled_epoch_;
}

std::shared_ptr<const view> membership::latest() const {
  const std::lock_guard lock(mutex_);
  return view_;
}

void membership::report(pb::NodeLoad load) {
  const std::lock_guard lock(mutex_);
  *own_.mutable_load() = std::move(load);
}

pb::NodeRecord membership::next_beat() {
  const std::lock_guard lock(mutex_);
  own_.set_beat(own_.beat() + 1);
  own_.set_last_epoch(epoch_);
  return own_;
}

result<> membership::beat() {
  int64_t sent_ms = boot_time_ms();
  while (epoch_ == 0 || !SPACE_TRY(rows_.renew(next_beat()))) {
    ends_ms_ = 0;
    if (epoch_ != 0) log::warning("the node's lease was revoked; joining again");
    epoch_ = SPACE_TRY(rows_.join(next_beat()));
    sent_ms = boot_time_ms();
  }
  ends_ms_ = sent_ms + lease_.count();
  tell_fence();
  return look_around();
}

result<> membership::look_around() {
  auto now = std::make_shared<view>(view{SPACE_TRY(rows_.nodes()), ""});
  for (const pb::NodeRecord& lapsed : watch_.find_lapsed(now->nodes, boot_time_ms())) {
    if (!SPACE_TRY(rows_.revoke(lapsed))) continue;
    log::warning("a node is lost", {{"node", lapsed.name()}});
    std::ranges::find(now->nodes, lapsed.name(), &pb::NodeRecord::name)->clear_epoch();
  }
  now->revision = SPACE_TRY(shared_.revision());
  const std::lock_guard lock(mutex_);
  view_ = std::move(now);
  return {};
}

void membership::keep_beating() {
  ::pthread_setname_np(::pthread_self(), "lease");
  for (bool was_failing = false;;) {
    std::unique_lock lock(mutex_);
    if (stopping_.wait_for(lock, beat_interval(), [this] { return is_stopping_; })) return;
    lock.unlock();
    const result<> renewed = beat();
    if (std::exchange(was_failing, !renewed) == !renewed) continue;
    renewed ? log::info("the node's lease is being renewed again")
            : log::error("cannot renew the node's lease", {{"cause", renewed.error().message}});
  }
}

void membership::tell_fence() {
  const std::lock_guard lock(mutex_);
  const int64_t ends_ms = ends_ms_;
  const std::string text = concat(is_stopping_               ? INT64_MAX
                                  : epoch_ == settled_epoch_ ? ends_ms
                                                             : 0);
  if (renewals_) std::ignore = os::send_packet(renewals_.get(), text);
}

/// The request lasts as long as the fence does.
void membership::keep_fence() {
  pb::LauncherRequest request;
  request.mutable_keep_fence();
  for (std::unique_lock lock(mutex_); !is_stopping_;) {
    if (auto ends = os::make_socket_pair(SOCK_SEQPACKET | SOCK_NONBLOCK)) {
      renewals_ = std::move(ends->ours);
      lock.unlock();
      tell_fence();
      std::ignore = fence_->call(request, ends->theirs.get());
      lock.lock();
    }
    stopping_.wait_for(lock, beat_interval(), [this] { return is_stopping_; });
  }
}

}  // namespace space::cluster
