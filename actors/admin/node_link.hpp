// Only node_link.cpp sees CAF, which is slow to compile.
#pragma once

#include <chrono>
#include <functional>

#include "actors/admin/options.hpp"
#include "messages/scheduling.pb.h"

namespace space::admin {

/// This process as a CAF node, joined to one spaced. Calls block.
///
/// It lasts until the process ends, since an orderly shutdown can wait for a frozen peer. Losing
/// the spaced ends the process, since CAF would leave a request to wait for its timeout.
class node_link {
 public:
  static constexpr std::chrono::seconds usual_patience{60};

  /// To the first of the addresses that answers.
  static result<node_link> open(const options& given);

  result<pb::Trees> trees(std::chrono::seconds patience = usual_patience) const;
  result<> send(const pb::StopActor& request) const;

  result<pb::NodeList> nodes() const;
  result<pb::PoolList> ask(const pb::GetPools& request) const;
  result<pb::DrainProgress> ask(const pb::Drain& request) const;
  result<pb::Done> ask(const pb::Undrain& request) const;
  result<pb::Done> ask(const pb::ForgetNode& request) const;

  result<pb::TenantList> tenants() const;
  result<pb::ApiKeyList> keys() const;
  result<pb::ApiKey> ask(const pb::CreateKey& request) const;
  result<pb::Done> ask(const pb::RemoveKey& request) const;

  /// All tenants' events, for as long as `take` returns true.
  result<> follow(const std::function<bool(const pb::Event&)>& take) const;

 private:
  struct parts;

  explicit node_link(parts* joined) : parts_(joined) {}

  parts* parts_;
};

}  // namespace space::admin
