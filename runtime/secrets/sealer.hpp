#pragma once

#include "runtime/store/store.hpp"

namespace space::secrets {

/// The node's master key, and what is done with it. Any thread may call.
class sealer {
 public:
  /// Makes the key file only for a store that has never had a key, and refuses another store's.
  static result<sealer> open(const std::string& key_file, store& state);

  /// It opens only with the same `context`, so one record cannot pass for another.
  std::string seal(std::string_view plain, std::string_view context) const;
  result<std::string> unseal(std::string_view sealed, std::string_view context) const;

  /// 32 bytes that only the key's holder can work out.
  std::string derive(std::string_view context) const;

 private:
  explicit sealer(std::string_view master_key);

  std::string sealing_key_;
  std::string deriving_key_;
};

}  // namespace space::secrets
