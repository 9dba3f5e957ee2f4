#include "runtime/secrets/form_poster.hpp"

#include <curl/curl.h>

#include <array>
#include <nlohmann/json.hpp>

#include "runtime/egress/encodings.hpp"
#include "runtime/os/text.hpp"

namespace space::secrets {
namespace {

constexpr long connect_seconds = 5;
constexpr long total_seconds = 20;
constexpr size_t max_answer_bytes = 256 << 10;

using header_list = std::unique_ptr<curl_slist, void (*)(curl_slist*)>;

header_list list_of(std::initializer_list<std::string> lines) {
  curl_slist* list = nullptr;
  for (const std::string& line : lines) {
    if (!line.empty()) list = ::curl_slist_append(list, line.c_str());
  }
  return {list, ::curl_slist_free_all};
}

size_t collect(char* data, size_t, size_t size, void* into) {
  auto& body = *static_cast<std::string*>(into);
  return body.append(data, size).size() > max_answer_bytes ? 0 : size;
}

// By its first character, since servers mislabel both.
form fields_in(std::string_view body) {
  if (!trim(body).starts_with('{')) return decode_form(body).value_or(form());
  const auto document = nlohmann::json::parse(body, nullptr, false);
  form fields;
  if (!document.is_object()) return fields;
  for (const auto& [name, value] : document.items()) {
    if (value.is_string()) fields[name] = value.get<std::string>();
    if (value.is_number()) fields[name] = concat(value.get<double>());
  }
  return fields;
}

}  // namespace

result<form_poster> form_poster::make(const config& settings, std::string roots) {
  if (::curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
    return fail(code::INTERNAL, "libcurl cannot start");
  form_poster made;
  made.roots_ = std::move(roots);
  if (settings.proxy.empty()) return made;
  made.proxy_ = SPACE_TRY(egress::parse_proxy(settings.proxy));
  for (const std::string& each : settings.no_proxy)
    made.proxy_->exceptions.push_back(SPACE_TRY(egress::parse_exception(each)));
  return made;
}

result<form_poster::answer> form_poster::post(const std::string& url, const form& fields,
                                              const std::string& basic) const {
  const web_place place = SPACE_TRY(parse_url(url));
  const bool is_proxied = proxy_ && !place.is_loopback && proxy_->serves(place.host);
  const std::string proxy = is_proxied ? "http://" + proxy_->place.text() : "";
  const header_list proxy_headers =
      list_of({is_proxied ? std::string(trim(proxy_->authorization)) : ""});
  const header_list headers =
      list_of({"Accept: application/json", "Expect:", "User-Agent: SPACE",
               basic.empty() ? "" : "Authorization: Basic " + egress::to_base64(basic)});
  const std::string request = encode_form(fields);
  curl_blob roots{const_cast<char*>(roots_.data()), roots_.size(), CURL_BLOB_NOCOPY};
  std::string body;
  std::array<char, CURL_ERROR_SIZE> cause{};

  const std::unique_ptr<CURL, void (*)(CURL*)> transfer(::curl_easy_init(), ::curl_easy_cleanup);
  CURLcode outcome = CURLE_OK;
  const auto set = [&](CURLoption option, auto value) {
    if (outcome == CURLE_OK) outcome = ::curl_easy_setopt(transfer.get(), option, value);
  };
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_POSTFIELDS, request.c_str());
  set(CURLOPT_HTTPHEADER, headers.get());
  // Even when empty, these two keep libcurl from looking at the environment.
  set(CURLOPT_PROXY, proxy.c_str());
  set(CURLOPT_NOPROXY, "");
  set(CURLOPT_PROXYHEADER, proxy_headers.get());
  set(CURLOPT_CAINFO, nullptr);
  set(CURLOPT_CAPATH, nullptr);
  set(CURLOPT_CAINFO_BLOB, &roots);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, connect_seconds);
  set(CURLOPT_TIMEOUT, total_seconds);
  set(CURLOPT_WRITEFUNCTION, collect);
  set(CURLOPT_WRITEDATA, &body);
  set(CURLOPT_ERRORBUFFER, cause.data());
  if (outcome == CURLE_OK) outcome = ::curl_easy_perform(transfer.get());

  if (body.size() > max_answer_bytes)
    return fail(code::PROTOCOL, place.host, " answered with over ", max_answer_bytes >> 10, " KiB");
  if (outcome != CURLE_OK) {
    return fail(code::PROTOCOL, "no answer from ", place.host, ": ",
                printable(cause[0] == '\0' ? ::curl_easy_strerror(outcome) : cause.data()));
  }
  answer given{.fields = fields_in(body)};
  ::curl_easy_getinfo(transfer.get(), CURLINFO_RESPONSE_CODE, &given.status);
  return given;
}

}  // namespace space::secrets
