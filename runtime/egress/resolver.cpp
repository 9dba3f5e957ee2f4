#include "runtime/egress/resolver.hpp"

#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>
#include <thread>

#include "runtime/os/fd.hpp"

namespace space::egress {
namespace {

constexpr size_t max_running_of_session = 6;
constexpr size_t max_running_of_tenant = 24;
constexpr size_t max_running = 256;

std::optional<address> address_in(const sockaddr* given) {
  address found;
  if (given != nullptr && given->sa_family == AF_INET6) {
    std::memcpy(found.octets.data(), &reinterpret_cast<const sockaddr_in6*>(given)->sin6_addr,
                sizeof found.octets);
  } else if (given != nullptr && given->sa_family == AF_INET) {
    found = v4_address(ntohl(reinterpret_cast<const sockaddr_in*>(given)->sin_addr.s_addr));
  } else {
    return std::nullopt;
  }
  return found;
}

result<std::vector<address>> look_up(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int status = ::getaddrinfo(host.c_str(), nullptr, &hints, &first))
    return fail(code::NOT_FOUND, "the node cannot resolve ", host, ": ", ::gai_strerror(status));
  std::vector<address> all;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    if (const auto found = address_in(each->ai_addr)) all.push_back(*found);
  }
  ::freeaddrinfo(first);
  return all;
}

result<std::vector<address>> list_own_addresses() {
  ifaddrs* first = nullptr;
  SPACE_SYS(::getifaddrs(&first), "list the node's addresses");
  std::vector<address> all;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (const auto found = address_in(each->ifa_addr)) all.push_back(*found);
  }
  ::freeifaddrs(first);
  return all;
}

}  // namespace

std::shared_ptr<const resolver::lookup> resolver::ask(const asker& from, const std::string& host,
                                                      callback on_done) {
  auto fresh = std::make_shared<lookup>();
  fresh->host = host;
  if (const auto literal = parse_address(host); literal || host == node_host) {
    fresh->found =
        classify(literal ? std::vector{*literal}
                         : std::vector{v4_address(INADDR_LOOPBACK), parse_address("::1").value()});
    fresh->is_done = true;
    return fresh;
  }
  const std::lock_guard lock(mutex_);
  queue& own = by_session_[from.session];
  own.tenant = from.tenant;
  const auto [entry, is_new] = own.by_host.try_emplace(host);
  if (is_new) own.waiting.push_back(host);
  if (auto under_way = entry->second.lock()) fresh = std::move(under_way);
  entry->second = fresh;
  fresh->waiters.push_back(std::move(on_done));
  start_waiting();
  return fresh;
}

void resolver::start_waiting() {
  for (auto& [session, each] : by_session_) {
    size_t& of_tenant = running_by_tenant_[each.tenant];
    // A session's first lookup may pass its tenant's limit, so that siblings do not hold it up.
    while (!each.waiting.empty() && running_ < max_running &&
           each.running < max_running_of_session &&
           of_tenant < max_running_of_tenant + (each.running == 0 ? max_running_of_session : 0)) {
      const auto entry = each.by_host.find(each.waiting.front());
      each.waiting.pop_front();
      const std::shared_ptr<lookup> job = entry->second.lock();
      if (!job) {
        each.by_host.erase(entry);
        continue;
      }
      for (size_t* count : {&running_, &of_tenant, &each.running}) ++*count;
      job->started = std::chrono::steady_clock::now();
      std::thread([this, back = gate_, session, job] {
        const auto places = look_up(job->host);
        const std::lock_guard lock(back->mutex);
        if (back->is_open) complete(session, *job, places);
      }).detach();
    }
  }
  std::erase_if(by_session_, [](const auto& entry) { return entry.second.by_host.empty(); });
}

void resolver::finish() {
  const std::lock_guard lock(gate_->mutex);
  gate_->is_open = false;
}

void resolver::complete(const std::string& session, lookup& job,
                        const result<std::vector<address>>& places) {
  job.found = places.and_then([this](const auto& all) { return classify(all); });
  {
    const std::lock_guard lock(mutex_);
    queue& own = by_session_.at(session);
    own.by_host.erase(job.host);
    for (size_t* count : {&running_, &running_by_tenant_.at(own.tenant), &own.running}) --*count;
    start_waiting();
  }
  job.is_done = true;
  for (const callback& waiter : std::exchange(job.waiters, {})) waiter();
}

result<std::vector<located>> resolver::classify(const std::vector<address>& places) {
  const std::lock_guard lock(own_mutex_);
  if (const steady_time now = std::chrono::steady_clock::now();
      now - own_listed_ > std::chrono::milliseconds(100)) {
    own_addresses_ = SPACE_TRY(list_own_addresses());
    own_listed_ = now;
  }
  std::vector<located> all;
  all.reserve(places.size());
  for (const address& place : places)
    all.push_back({place, place.is_loopback() || std::ranges::count(own_addresses_, place) > 0});
  // One of the other family comes second, in case the first family is broken.
  const auto other = std::ranges::find_if(
      all, [&](const located& each) { return each.place.is_v4() != all[0].place.is_v4(); });
  if (other != all.end()) std::rotate(all.begin() + 1, other, other + 1);
  return all;
}

}  // namespace space::egress
