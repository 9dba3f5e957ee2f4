#include "actors/admin/options.hpp"

#include <cstdlib>

#include "runtime/os/text.hpp"

namespace space::admin {

options options::from_environment() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(trim(value == nullptr ? "" : value));
  };
  return {variable("SPACE_ADMIN_IDENTITY"), variable("SPACE_ADMIN_CONNECT")};
}

result<options> take_options(word_list& words, options given) {
  word_list others;
  auto word = words.begin();
  for (; word != words.end() && *word != "--"; ++word) {
    const std::string name = word->substr(0, word->find('='));
    if (name == "--identity" || name == "--connect") {
      std::string& value = name == "--identity" ? given.identity : given.addresses;
      value.clear();
      if (name != *word) {
        value = trim(word->substr(name.size() + 1));
      } else if (word + 1 != words.end()) {
        value = trim(*++word);
      }
      if (value.empty() || value.starts_with("--"))
        return fail(code::INVALID, name, " needs a value");
    } else if (*word == "--json") {
      given.as_json = true;
    } else {
      others.push_back(*word);
    }
  }
  others.insert(others.end(), word, words.end());
  words = std::move(others);
  return given;
}

}  // namespace space::admin
