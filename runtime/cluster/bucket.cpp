#include "runtime/cluster/bucket.hpp"

#include <curl/curl.h>

#include <random>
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
constexpr long forbidden_status = 403;
constexpr long not_found_status = 404;

size_t gather(char* data, size_t, size_t size, void* into) {
  return static_cast<std::string*>(into)->append(data, size).size() > max_object_bytes ? 0 : size;
}

/// Of an error document.
std::string element_in(std::string_view body, std::string_view name) {
  constexpr size_t longest = 200;
  const std::string tag = concat('<', name, '>');
  const size_t start = body.find(tag);
  if (start == std::string_view::npos) return "";
  body.remove_prefix(start + tag.size());
  return printable(body.substr(0, std::min(body.find('<'), longest)));
}

/// What S3's error says of a config that is wrong.
std::string advice_for(CURL* exchange, std::string_view body, const std::string& our_region) {
  curl_header* header = nullptr;
  const std::string region =
      ::curl_easy_header(exchange, "x-amz-bucket-region", 0, CURLH_HEADER, -1, &header) == CURLHE_OK
          ? printable(header->value)
          : element_in(body, "Region");
  std::string advice;
  if (!region.empty() && region != our_region) advice = "; set cluster.region to " + region;
  if (const std::string host = element_in(body, "Endpoint"); !host.empty())
    advice += concat("; it is at ", host, ", which cluster.bucket must name");
  if (element_in(body, "Code") == "RequestTimeTooSkewed") advice += "; set this host's clock";
  return advice;
}

bool is_worth_repeating(long status, std::string_view why) {
  return (status >= 500 && status != 501) || status == 408 || status == 429 ||
         why == "RequestTimeout" || why == "OperationAborted";
}

/// From half of it to all, so that requests which were slowed down together do not return together.
std::chrono::milliseconds jittered(std::chrono::milliseconds pause) {
  std::random_device chance;
  return std::chrono::milliseconds(
      std::uniform_int_distribution(pause.count() / 2, pause.count())(chance));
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
  // S3 checks a signature against the path as it would escape it, and curl 7 signs it as it is.
  if (part(CURLUPART_PATH).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-._~/") !=
          std::string::npos ||
      url.find_first_of("?#") != std::string::npos) {
    return fail(code::INVALID, "its path may have only letters, digits and - . _ ~ /");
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

  const std::string why = given.status / 100 == 2 ? "" : element_in(given.body, "Code");
  // To keys that may not list the bucket, S3 calls a missing object forbidden.
  const bool is_missing =
      (given.status == not_found_status && method != "PUT" && why != "NoSuchBucket") ||
      (given.status == forbidden_status && method == "HEAD");
  if (given.status / 100 != 2 && !is_missing) {
    // Its connection ends here, so that the next try may reach another server.
    return fail(is_worth_repeating(given.status, why) ? code::INTERRUPTED : code::INTERNAL,
                "the bucket answers ", given.status, ' ', why,
                advice_for(own.get(), given.body, settings_.region));
  }
  ::curl_easy_reset(own.get());
  lock.lock();
  idle_.push_back(std::move(own));
  return given;
}

result<bucket::answer> bucket::ask(std::string_view method, const std::string& name,
                                   std::string_view body) {
  // From the first failure, since a large or stalled request may take longer than that by itself.
  auto give_up_at = std::chrono::steady_clock::time_point::max();
  for (std::chrono::milliseconds pause(50);;
       pause = std::min(2 * pause, std::chrono::milliseconds(1000))) {
    if (is_stopping) return fail(code::INTERRUPTED, "spaced is stopping");
    auto given = ask_once(method, name, body);
    if (given) return given;
    ++totals.failures;
    const auto now = std::chrono::steady_clock::now();
    give_up_at = std::min(give_up_at, now + outage_patience);
    if (given.error().code != code::INTERRUPTED || now > give_up_at) return given;
    std::this_thread::sleep_for(jittered(pause));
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
  return SPACE_TRY(ask("HEAD", name)).status / 100 == 2;
}

result<> bucket::remove(const std::string& name) {
  return ask("DELETE", name).map([](const auto&) {});
}

}  // namespace space::cluster
