// JSON as E2B's API has it.
#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "messages/result.hpp"

namespace space::e2b {

using json = nlohmann::json;
using text_table = std::map<std::string, std::string>;

/// What is no UTF-8 is replaced.
std::string as_text(const json& value);

/// For all but the contents of files and the traffic of ports.
result<> check_message_size(uint64_t bytes);

// RFC 3339.
std::string format_time(int64_t unix_ms);
result<int64_t> parse_time(const std::string& text);

/// An object from someone who is not trusted. A member that is null counts as absent, one that is
/// absent as empty, and one of the wrong type is an error that names it.
class fields {
 public:
  /// No text is an empty object.
  static result<fields> parse(std::string_view text);

  bool has(const char* name) const { return !member(name).is_null(); }
  bool has_content(const char* name) const { return !member(name).empty(); }
  bool has_text(const char* name) const { return member(name).is_string(); }

  result<std::string> text(const char* name) const;
  result<bool> flag(const char* name, bool usual = false) const;
  result<uint64_t> number(const char* name, uint64_t most, uint64_t usual = 0) const;
  result<std::vector<std::string>> texts(const char* name) const;
  result<text_table> table(const char* name) const;
  result<fields> object(const char* name) const;

  /// A table of variables, as the `env` of these.
  result<pb::Defaults> variables(const char* name) const;

  /// UNSUPPORTED if one of them has content.
  result<> refuse(std::initializer_list<const char*> names) const;

 private:
  explicit fields(std::shared_ptr<const json> value) : value_(std::move(value)) {}

  const json& member(const char* name) const;

  std::shared_ptr<const json> value_;
};

}  // namespace space::e2b
