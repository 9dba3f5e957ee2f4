// The folders by which nodes and operators prove that they belong to a cluster. Calls block.
#pragma once

#include "runtime/node/certificates.hpp"

namespace space::cluster {

constexpr const char* master_key_file = "master.key";

/// Makes the folder of a new cluster's authority. Its master key is new, or that of `key_file`.
result<> make_authority_folder(const std::string& folder, const std::string& key_file);

/// Makes the folder `out`. Only a node's has the master key.
result<> issue_identity(const std::string& authority_folder, const std::string& name, bool is_node,
                        const std::string& out);

struct identity {
  std::string name;
  tls_identity tls;
};

/// Also checks that its parts belong together, which CAF would not.
result<identity> load_identity(const std::string& folder);

}  // namespace space::cluster
