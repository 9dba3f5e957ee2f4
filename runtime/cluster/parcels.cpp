#include "runtime/cluster/parcels.hpp"

#include <zstd.h>

#include <deque>
#include <future>

#include "runtime/os/files.hpp"
#include "runtime/os/socket.hpp"
#include "runtime/os/text.hpp"

namespace space::cluster {
namespace {

constexpr uint32_t parcel_version = 1;
constexpr size_t part_bytes = 8 * mebibyte;
constexpr size_t parts_ahead = 4;
constexpr int compression_level = 1;

std::string object_of(const pb::Parcel& parcel, uint32_t part) {
  return concat("parcels/", parcel.id(), '/', part);
}

/// So that no part can pass for another.
std::string context_of(const pb::Parcel& parcel, uint32_t part) {
  return concat(object_of(parcel, part), ' ', parcel.subject(), ' ', parcel.base());
}

/// Short only at the end.
result<std::string> read_part(int input) {
  constexpr size_t step = 256 * kibibyte;
  std::string part;
  for (size_t filled = 0; filled == part.size() && filled < part_bytes;) {
    part.resize(filled + step);
    for (ssize_t count = 1; count > 0 && filled < part.size(); filled += count)
      count = SPACE_SYS(::read(input, &part[filled], part.size() - filled), "read the files");
    if (filled < part.size()) return part.substr(0, filled);
  }
  return part;
}

/// Runs `theirs` on one end of a socket and `ours` on the other. The first to fail says why.
result<> through_socket(const parcels::other_end& ours, const parcels::other_end& theirs) {
  os::socket_pair ends = SPACE_TRY(os::make_socket_pair(SOCK_STREAM));
  auto other = std::async(std::launch::async, [&] {
    result<> done = theirs(ends.theirs.get());
    ::shutdown(ends.theirs.get(), SHUT_RDWR);
    return done;
  });
  result<> done = ours(ends.ours.get());
  ::shutdown(ends.ours.get(), SHUT_RDWR);
  result<> other_done = other.get();
  const bool was_hung_up_on = !done && done.error().system_error == EPIPE;
  return done || was_hung_up_on ? other_done : done;
}

}  // namespace

result<> parcels::put_part(const pb::Parcel& parcel, uint32_t number, std::string_view plain) {
  std::string packed(::ZSTD_compressBound(plain.size()), '\0');
  const size_t size =
      ::ZSTD_compress(packed.data(), packed.size(), plain.data(), plain.size(), compression_level);
  if (::ZSTD_isError(size) != 0)
    return fail(code::INTERNAL, "compress: ", ::ZSTD_getErrorName(size));
  packed.resize(size);
  return objects_.put(object_of(parcel, number), key_.seal(packed, context_of(parcel, number)));
}

result<std::string> parcels::get_part(const pb::Parcel& parcel, uint32_t number) {
  const std::string name = object_of(parcel, number);
  const auto packed = key_.unseal(SPACE_TRY(objects_.get(name)), context_of(parcel, number));
  if (!packed) return fail(code::INTERNAL, "the bucket's object ", name, " is damaged");
  std::string plain(
      std::min<uint64_t>(::ZSTD_getFrameContentSize(packed->data(), packed->size()), part_bytes),
      '\0');
  if (::ZSTD_decompress(plain.data(), plain.size(), packed->data(), packed->size()) != plain.size())
    return fail(code::INTERNAL, "the bucket's object ", name, " cannot be decompressed");
  return plain;
}

// In order, so that `erase` finds all of one that was cut short.
result<> parcels::put_parts(pb::Parcel& parcel, int input) {
  std::future<result<>> last;
  for (uint32_t count = 0;; ++count) {
    std::string plain = SPACE_TRY(read_part(input));
    if (last.valid()) SPACE_TRY(last.get());
    parcel.set_parts(count);
    if (plain.empty()) return {};
    if (lease_.epoch() != parcel.epoch()) return not_the_owner();
    parcel.set_chain_bytes(parcel.chain_bytes() + plain.size());
    last = std::async(std::launch::async, [this, parcel, count, plain = std::move(plain)] {
      return put_part(parcel, count, plain);
    });
  }
}

// The row comes first. It keeps the base, and leads to the objects if we never finish.
result<> parcels::upload(const std::string& subject, const pb::Parcel* base,
                         const other_end& writer) {
  pb::Parcel parcel;
  parcel.set_version(parcel_version);
  parcel.set_id(random_hex(32));
  parcel.set_subject(subject);
  if (base != nullptr) {
    parcel.set_base(base->id());
    parcel.set_depth(base->depth() + 1);
    parcel.set_chain_bytes(base->chain_bytes());
  }
  parcel.set_created_unix_ms(unix_ms_now());
  parcel.set_epoch(lease_.epoch());
  parcel.set_uploader_started_unix_ms(lease_.started_unix_ms());
  SPACE_TRY(rows_.put(parcel));
  result<> sent = through_socket([&](int input) { return put_parts(parcel, input); }, writer);
  if (!sent) parcel.clear_parts();
  parcel.clear_epoch();
  SPACE_TRY(rows_.put(parcel));
  return sent;
}

result<std::vector<pb::Parcel>> parcels::chain_of(const std::string& subject) {
  const auto top = SPACE_TRY(rows_.parcel_of(subject));
  if (!top) return fail(code::NOT_FOUND, "the cluster's bucket does not have ", subject);
  std::vector chain{*top};
  for (uint32_t left = top->depth(); left > 0; --left)
    chain.insert(chain.begin(), SPACE_TRY(rows_.parcel(chain.front().base())));
  if (std::ranges::max(chain, {}, &pb::Parcel::version).version() > parcel_version)
    return fail(code::UNSUPPORTED, subject, " was uploaded by a newer spaced");
  return chain;
}

result<> parcels::download(std::span<const pb::Parcel> chain, const other_end& reader) {
  const auto write_parts = [&](int output) -> result<> {
    std::deque<std::future<result<std::string>>> coming;
    const auto write_until = [&](size_t left) -> result<> {
      for (; coming.size() > left; coming.pop_front())
        SPACE_TRY(os::write_all(output, SPACE_TRY(coming.front().get())));
      return {};
    };
    for (const pb::Parcel& parcel : chain) {
      for (uint32_t number = 0; number < parcel.parts(); ++number) {
        coming.push_back(std::async(std::launch::async,
                                    [this, &parcel, number] { return get_part(parcel, number); }));
        SPACE_TRY(write_until(parts_ahead));
      }
    }
    return write_until(0);
  };
  return through_socket(write_parts, reader);
}

// From the end, so that what is left always begins at zero.
result<> parcels::erase(const pb::Parcel& parcel) {
  uint32_t count = parcel.parts();
  // With the first that seems missing: keys that no longer work see none, and fail to remove it.
  for (bool has_more = count == 0; has_more; ++count)
    has_more = SPACE_TRY(objects_.has(object_of(parcel, count)));
  while (count > 0) SPACE_TRY(objects_.remove(object_of(parcel, --count)));
  return rows_.remove_parcel(parcel.id());
}

}  // namespace space::cluster
