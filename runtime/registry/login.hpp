// The logins that `docker login`, `podman login` and their like have stored.
#pragma once

#include <functional>
#include <optional>

#include "runtime/registry/reference.hpp"

namespace space::registry {

/// Tells the user something that does not stop the work.
using notifier = std::function<void(std::string_view)>;

struct login {
  std::string user_and_password;  // With a colon between them.
  std::string refresh_token;
  std::string source;  // A file or a helper, for errors.
};

/// May run a credential helper. A file or a helper that fails is passed over, with a notice, since
/// the image may need no login.
std::optional<login> find_login(const reference& image, const notifier& notify);

}  // namespace space::registry
