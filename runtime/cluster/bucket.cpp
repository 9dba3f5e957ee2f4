#include "runtime/cluster/bucket.hpp"

#include <curl/curl.h>

#include <thread>

#include "messages/ids.hpp"
#include "runtime/node/certificates.hpp"
#include "runtime/os/text.hpp"
#include "runtime/templates/sha256.hpp"

namespace space::cluster {
namespace {

constexpr auto outage_patience = std::chrono::seconds(8);
constexpr long connect_seconds = 3;
constexpr long stall_seconds = 10;
constexpr size_t max_object_bytes = 64 * mebibyte;
constexpr long not_found_status = 404;

size_t gather(char* data, size_t, size_t size, void* into) {
  return static_cast<std::string*>(into)->append(data, size).size() > max_object_bytes ? 0 : size;
}

/// Of an error document.
std::string code_in(std::string_view body) {
  constexpr std::string_view tag = "<Code>";
  const size_t start = body.find(tag);
  if (start == std::string_view::npos) return "";
  body.remove_prefix(start + tag.size());
  return printable(body.substr(0, std::min<size_t>(body.find('<'), 100)));
}

}  // namespace

result<endpoint> bucket::place_of(const std::string& url) {
  const owned<CURLU> parsed(::curl_url(), ::curl_url_cleanup);
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    ::curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const owned<void> kept(text, ::curl_free);
    return lower_case(text == nullptr ? "" : text);
  };
  if (::curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK ||
      !part(CURLUPART_SCHEME).starts_with("http") || !part(CURLUPART_USER).empty()) {
    return fail(code::INVALID, "it is not a URL such as https://HOST/BUCKET");
  }
  return endpoint{part(CURLUPART_HOST), to_number<uint16_t>(part(CURLUPART_PORT)).value_or(0)};
}

result<bucket::answer> bucket::ask_once(std::string_view method, const std::string& name,
                                        std::string_view body) {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) idle_.emplace_back(::curl_easy_init(), ::curl_easy_cleanup);
  transfer own = std::move(idle_.back());
  idle_.pop_back();
  lock.unlock();

  sha256 hash;
  hash.add(body);
  curl_slist* lines = nullptr;
  for (const std::string& line :
       {"x-amz-content-sha256: " + stored_name_of(SPACE_TRY(hash.finish())),
        std::string("Content-Type: application/octet-stream")})
    lines = ::curl_slist_append(lines, line.c_str());
  const owned<curl_slist> headers(lines, ::curl_slist_free_all);
  curl_blob roots{const_cast<char*>(roots_.data()), roots_.size(), CURL_BLOB_NOCOPY};
  answer given;
  CURLcode outcome = CURLE_OK;
  const auto set = [&](CURLoption option, auto value) {
    if (outcome == CURLE_OK) outcome = ::curl_easy_setopt(own.get(), option, value);
  };
  set(CURLOPT_URL,
      concat(settings_.bucket, settings_.bucket.ends_with('/') ? "" : "/", name).c_str());
  set(CURLOPT_CUSTOMREQUEST, std::string(method).c_str());
  if (method == "HEAD") set(CURLOPT_NOBODY, 1L);
  if (method == "PUT") {
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
    set(CURLOPT_POSTFIELDS, body.data());
  }
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_AWS_SIGV4, concat("aws:amz:", settings_.region, ":s3").c_str());
  set(CURLOPT_USERNAME, settings_.access_key.c_str());
  set(CURLOPT_PASSWORD, settings_.secret_key.c_str());
  set(CURLOPT_PROXY, "");
  set(CURLOPT_CAINFO_BLOB, &roots);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, connect_seconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, stall_seconds);
  set(CURLOPT_WRITEFUNCTION, gather);
  set(CURLOPT_WRITEDATA, &given.body);
  if (outcome == CURLE_OK) outcome = ::curl_easy_perform(own.get());
  if (outcome != CURLE_OK)
    return fail(code::INTERRUPTED, "the bucket does not answer: ", ::curl_easy_strerror(outcome));
  ::curl_easy_getinfo(own.get(), CURLINFO_RESPONSE_CODE, &given.status);
  ::curl_easy_reset(own.get());
  lock.lock();
  idle_.push_back(std::move(own));

  const std::string why = given.status / 100 == 2 ? "" : code_in(given.body);
  if (given.status / 100 == 2 ||
      (given.status == not_found_status && method != "PUT" && why != "NoSuchBucket"))
    return given;
  const bool may_pass = given.status >= 500 || given.status == 429 || why == "RequestTimeout";
  return fail(may_pass ? code::INTERRUPTED : code::INTERNAL, "the bucket answers ", given.status,
              ' ', why);
}

result<bucket::answer> bucket::ask(std::string_view method, const std::string& name,
                                   std::string_view body) {
  const auto give_up_at = std::chrono::steady_clock::now() + outage_patience;
  for (std::chrono::milliseconds pause(50);;
       pause = std::min(2 * pause, std::chrono::milliseconds(1000))) {
    if (is_stopping) return fail(code::INTERRUPTED, "spaced is stopping");
    auto given = ask_once(method, name, body);
    if (given) return given;
    ++totals.failures;
    if (given.error().code != code::INTERRUPTED || std::chrono::steady_clock::now() > give_up_at)
      return given;
    std::this_thread::sleep_for(pause);
  }
}

result<> bucket::put(const std::string& name, std::string_view contents) {
  SPACE_TRY(ask("PUT", name, contents));
  totals.sent_bytes += contents.size();
  return {};
}

result<std::string> bucket::get(const std::string& name) {
  answer given = SPACE_TRY(ask("GET", name));
  if (given.status == not_found_status) return fail(code::INTERNAL, "the bucket has lost ", name);
  totals.received_bytes += given.body.size();
  return std::move(given.body);
}

result<bool> bucket::has(const std::string& name) {
  return SPACE_TRY(ask("HEAD", name)).status != not_found_status;
}

result<> bucket::remove(const std::string& name) {
  return ask("DELETE", name).map([](const auto&) {});
}

}  // namespace space::cluster
