#pragma once

#include "runtime/cluster/bucket.hpp"
#include "runtime/cluster/membership.hpp"
#include "runtime/secrets/sealer.hpp"

namespace space::cluster {

/// Streams of bytes in the bucket, compressed and sealed. Calls block, and any thread may make
/// them.
class parcels {
 public:
  /// Is given a socket. It runs on another thread.
  using other_end = std::function<result<>(int socket)>;

  parcels(bucket& objects, registry& rows, const secrets::sealer& key, const membership& lease)
      : objects_(objects), rows_(rows), key_(key), lease_(lease) {}

  /// What `writer` writes becomes a parcel, which has `base` beneath it if that is not null.
  result<> upload(const std::string& subject, const pb::Parcel* base, const other_end& writer);

  /// The subject's parcel and those beneath it, lowest first.
  result<std::vector<pb::Parcel>> chain_of(const std::string& subject);

  result<> download(std::span<const pb::Parcel> chain, const other_end& reader);
  result<> erase(const pb::Parcel& parcel);

 private:
  result<> put_part(const pb::Parcel& parcel, uint32_t number, std::string_view plain);
  result<std::string> get_part(const pb::Parcel& parcel, uint32_t number);
  result<> put_parts(pb::Parcel& parcel, int input);

  bucket& objects_;
  registry& rows_;
  const secrets::sealer& key_;
  const membership& lease_;
};

inline std::string processes_of(const std::string& snapshot) { return snapshot + " processes"; }

}  // namespace space::cluster
