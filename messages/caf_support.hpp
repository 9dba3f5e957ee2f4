// How SPACE's types and errors travel through CAF 0.17.
#pragma once

#include <caf/actor_system.hpp>
#include <caf/deserializer.hpp>
#include <caf/error.hpp>
#include <caf/make_message.hpp>
#include <caf/meta/load_callback.hpp>
#include <caf/meta/type_name.hpp>
#include <caf/sec.hpp>
#include <caf/serializer.hpp>
#include <concepts>

#include "messages/frame.hpp"

namespace space {

/// Carries a value as the bytes that `save` makes of it.
template <class Inspector, class Save, class Load>
typename Inspector::result_type inspect_as_bytes(Inspector& visit, Save save, Load load) {
  if constexpr (Inspector::reads_state) {
    std::string wire = save();
    return visit(wire);
  } else {
    std::string wire;
    return visit(wire, caf::meta::load_callback([&]() -> caf::error {
                   if (load(wire)) return caf::none;
                   return caf::sec::invalid_argument;
                 }));
  }
}

template <class Inspector>
typename Inspector::result_type inspect(Inspector& visit, bytes& data) {
  return inspect_as_bytes(
      visit, [&] { return std::string(data.view()); },
      [&](const std::string& wire) {
        data = bytes::copy_of(wire);
        return true;
      });
}

template <class Inspector>
typename Inspector::result_type inspect(Inspector& visit, frame& carried) {
  return visit(caf::meta::type_name("frame"), carried.stream, carried.kind, carried.channel,
               carried.payload);
}

inline caf::error to_caf(const error& cause) {
  // CAF takes code 0 for "no error".
  return {static_cast<uint8_t>(cause.code + 1), caf::atom("space"),
          caf::make_message(cause.message)};
}

/// CAF's own errors mean that an actor or its host went away, which is worth another try.
inline error from_caf(const caf::error& cause) {
  if (cause && cause.category() == caf::atom("space") &&
      cause.context().match_elements<std::string>()) {
    return {static_cast<pb::Error::Code>(cause.code() - 1), cause.context().get_as<std::string>(0)};
  }
  if (cause == caf::sec::request_timeout)
    return {code::INTERNAL, "the node took too long to answer"};
  return {code::INTERRUPTED, "an actor of the node went away: " + caf::to_string(cause)};
}

namespace pb {

template <class Inspector, std::derived_from<google::protobuf::MessageLite> Message>
typename Inspector::result_type inspect(Inspector& visit, Message& message) {
  return inspect_as_bytes(
      visit, [&] { return message.SerializeAsString(); },
      [&](const std::string& wire) { return message.ParseFromString(wire); });
}

}  // namespace pb
}  // namespace space
