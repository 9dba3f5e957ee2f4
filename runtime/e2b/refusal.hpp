#pragma once

#include <cerrno>

#include "messages/result.hpp"

namespace space::e2b {

/// How an error is told over HTTP, and in the Connect protocol.
struct refusal {
  int status;
  const char* rpc_code;
};

inline refusal refusal_for(const error& cause) {
  switch (cause.system_error) {
    case EKEYREJECTED:
      return {401, "unauthenticated"};
    case EMSGSIZE:
      return {413, "invalid_argument"};
    case ETIME:
      return {504, "deadline_exceeded"};
    case ENOSPC:
    case EDQUOT:
      return {507, "resource_exhausted"};
    case EINVAL:
    case EISDIR:
    case ENOTDIR:
    case ENOTEMPTY:
    case ELOOP:
    case ENAMETOOLONG:
    case ENXIO:
      return {400, "invalid_argument"};
    default:
      break;
  }
  switch (cause.code) {
    case code::INVALID:
    case code::PROTOCOL:
      return {400, "invalid_argument"};
    case code::DENIED:
      return {403, "permission_denied"};
    case code::NOT_FOUND:
      return {404, "not_found"};
    case code::EXISTS:
      return {409, "already_exists"};
    case code::WRONG_STATE:
      return {409, "failed_precondition"};
    case code::LIMIT:
      return {429, "resource_exhausted"};
    case code::UNSUPPORTED:
      return {501, "unimplemented"};
    case code::SANDBOX_LOST:
      return {502, "unavailable"};
    case code::INTERRUPTED:
      return {503, "unavailable"};
    default:
      return {500, "internal"};
  }
}

}  // namespace space::e2b
