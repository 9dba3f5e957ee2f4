// The files in which programs keep the certificates that they trust. All input may be hostile.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace space::trust {

/// Each in DER.
std::vector<std::string> certificates_in(std::string_view pem);

/// Leaves out the sandbox authority of any node, and keeps all else as it is.
std::string without_authorities(std::string_view pem);

/// What OpenSSL looks a certificate up by in a folder: eight hexadecimal digits.
std::optional<std::string> subject_hash(const std::string& certificate);

/// A Java key store with `authority` in place of any node's. None unless it is a JKS with the
/// usual password, or a PKCS #12 with no password.
std::optional<std::string> java_store_with(std::string_view store, const std::string& authority);

/// A JKS.
std::string new_java_store(const std::vector<std::string>& certificates);

}  // namespace space::trust
