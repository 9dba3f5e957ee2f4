// The URLs and forms that OAuth is made of. Pure.
#pragma once

#include <map>

#include "messages/result.hpp"

namespace space::secrets {

constexpr size_t max_url_bytes = 2048;

using form = std::map<std::string, std::string>;

std::string encode_form(const form& fields);

/// Refuses a name that is there twice.
result<form> decode_form(std::string_view text);

/// Empty if it is not there.
std::string field(const form& fields, const std::string& name);

struct web_place {
  std::string host;  // In lower case, without brackets.
  bool is_tls = false;
  bool is_loopback = false;
};

/// Takes https://, and http:// for loopback only. An error never repeats the text.
result<web_place> parse_url(const std::string& url);

/// One on which a client can listen: http:// on loopback.
result<> check_redirect_uri(const std::string& uri);

bool is_visible_ascii(std::string_view text);

}  // namespace space::secrets
