#include "runtime/os/fd.hpp"

namespace space::os {
namespace {

pb::Error::Code code_for(int number) {
  switch (number) {
    case ENOENT:
      return code::NOT_FOUND;
    case EEXIST:
      return code::EXISTS;
    case EACCES:
    case EPERM:
      return code::DENIED;
    case ENOSPC:
    case EDQUOT:
    case ENOMEM:
    case EMFILE:
      return code::LIMIT;
    case ENOSYS:
    case EOPNOTSUPP:
      return code::UNSUPPORTED;
    default:
      return code::INTERNAL;
  }
}

}  // namespace

error system_error(int number, const std::string& action) {
  return {code_for(number), concat(action, ": ", ::strerrordesc_np(number)), number};
}

}  // namespace space::os
