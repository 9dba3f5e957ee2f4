#include "runtime/registry/repository.hpp"

#include <algorithm>
#include <thread>

#include "runtime/client/digest.hpp"
#include "runtime/client/json_fields.hpp"
#include "runtime/egress/encodings.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"

namespace space::registry {
namespace {

constexpr const char* accept_manifests =
    "Accept: application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json\r\n";

/// The waits double, and add up to half a minute.
constexpr int max_retries = 8;
constexpr auto first_wait = std::chrono::milliseconds(250);
constexpr auto longest_asked_wait = std::chrono::seconds(30);

constexpr size_t max_answer_bytes = 256 * kibibyte;
constexpr size_t max_warnings = 16;

std::string parameter(std::string_view name, std::string_view value) {
  return concat('&', name, '=', egress::percent_encoded(value));
}

std::string basic_authorization(const login& stored) {
  return "Basic " + egress::to_base64(stored.user_and_password);
}

/// What the body of an error says, in the form of the specification or of a token service.
std::string explanation_in(http_response& answer) {
  const json body = parse_json(answer.read_all(max_answer_bytes).value_or(""));
  const json::array_t& errors = list_of(field(body, "errors"));
  for (const char* name : {"message", "code", "details", "error_description"}) {
    const std::string text = text_of(field(errors.empty() ? body : errors.front(), name));
    if (!text.empty()) return ' ' + in_quotes(text);
  }
  return "";
}

result<> check_document(const http_response& answer, const std::string& text,
                        const std::string& wanted_digest) {
  const json document = parse_json(text);
  if (document.contains("fsLayers")) {
    return fail(code::UNSUPPORTED, "the registry has it only in Docker's obsolete schema 1");
  }
  const std::string stated_digest =
      wanted_digest.empty() ? std::string(answer.header("Docker-Content-Digest")) : wanted_digest;
  if (is_digest(stated_digest) && stated_digest != digest_of(text)) {
    return fail(code::INVALID, "its manifest does not match the digest ", stated_digest);
  }
  const std::string_view header = answer.header("Content-Type");
  const std::string sent_as = lower_case(trim(header.substr(0, header.find(';'))));
  const std::string own_type = text_of(field(document, "mediaType"));
  // A plain web server knows no such type.
  if (own_type.empty() || !sent_as.starts_with("application/vnd.") || sent_as == own_type)
    return {};
  return fail(code::INVALID, "its manifest is a ", in_quotes(own_type), " sent as a ",
              in_quotes(sent_as));
}

}  // namespace

repository::repository(reference image, notifier notify)
    : image_(std::move(image)), notify_(std::move(notify)) {}

/// A registry on this machine may do without TLS, but not offer a certificate that is not trusted.
void repository::choose_scheme() {
  if (image_.names_scheme || !image_.place.is_loopback()) return;
  const result<> connected = web_.connect(image_.place);
  image_.place.is_tls = connected || (connected.error().code != code::PROTOCOL &&
                                      connected.error().code != code::INTERRUPTED);
}

result<std::string> repository::top_document() {
  choose_scheme();
  for (int failures = 0;; ++failures) {
    auto document = request_top_document();
    if (document) return document;
    if (!has_answered_ && document.error().code == code::PROTOCOL && image_.place.is_tls) {
      document.error().message += "; if it has no TLS, put http:// before the image's name";
    }
    SPACE_TRY(wait_to_retry(document.error(), failures));
  }
}

result<std::string> repository::request_top_document() {
  http_response answer =
      SPACE_TRY(get("manifests/" + image_.version(), accept_manifests, !image_.digest.empty()));
  std::string text = SPACE_TRY(answer.read_all(max_document_bytes));
  SPACE_TRY(check_document(answer, text, image_.digest));
  return text;
}

result<http_response> repository::request_blob(const image_descriptor& blob, uint64_t offset) {
  std::string fields = blob.is_manifest ? accept_manifests : "";
  if (offset > 0) fields += concat("Range: bytes=", offset, "-\r\n");
  return get(concat(blob.is_manifest ? "manifests/" : "blobs/", blob.digest), fields, true);
}

result<> repository::wait_to_retry(const error& cause, int failures) {
  const auto asked = std::exchange(asked_wait_, std::nullopt);
  // A registry that has never answered is more likely mistyped than busy.
  if (cause.code != code::INTERRUPTED || !has_answered_) return failure(cause);
  if (failures >= max_retries) return within(cause, "gave up after ", failures + 1, " tries");
  if (asked > longest_asked_wait) {
    return fail(code::LIMIT, cause.message, "; try again in ", format_duration(*asked));
  }
  std::chrono::milliseconds wait = first_wait * ((1 << failures) / 2);
  if (asked) wait = *asked;
  if (wait > first_wait)
    notify_(concat(cause.message, "; trying again in ", format_duration(wait)));
  std::this_thread::sleep_for(wait);
  return {};
}

result<http_response> repository::get(const std::string& path, const std::string& fields,
                                      bool has_digest) {
  http_request request{.place = image_.place, .fields = fields, .has_digest = has_digest};
  request.place.target = concat("/v2/", image_.repository, '/', path);
  // Tokens expire, so each request may meet one challenge.
  for (bool may_log_in = true;; may_log_in = false) {
    request.authorization = authorization_;
    http_response answer = SPACE_TRY(web_.fetch(request));
    has_answered_ = true;
    // Where a redirect leads, nobody may ask for the login.
    const bool is_registry = answer.place().origin() == image_.place.origin();
    if (is_registry) report_warnings(answer);
    if (answer.status() / 100 == 2) return answer;
    if (answer.status() != 401 || !is_registry || !may_log_in) return refusal(answer);
    const std::string refused = authorization_;
    SPACE_TRY(answer_challenge(answer));
    if (authorization_ == refused) return refusal(answer);
    std::ignore = answer.read_all(max_answer_bytes);  // So that the connection can be used again.
  }
}

result<> repository::answer_challenge(const http_response& denial) {
  if (!std::exchange(has_sought_login_, true)) login_ = find_login(image_, notify_);
  std::map<std::string, challenge> offered;
  for (const std::string_view line : denial.headers("WWW-Authenticate")) {
    offered.merge(parse_challenges(line));
  }
  if (offered.contains("bearer")) {
    authorization_ = "Bearer " + SPACE_TRY(fetch_token(offered["bearer"]));
  } else if (offered.contains("basic") && login_) {
    authorization_ = basic_authorization(*login_);
  }
  return {};
}

result<std::string> repository::fetch_token(challenge wanted) {
  const auto realm = parse_url(wanted["realm"]);
  if (!realm) return within(realm.error(), "the address of its token service");
  const bool stays_here = realm->is_loopback() && image_.place.is_loopback();
  if (image_.place.is_tls && !realm->is_tls && !stays_here) {
    return fail(code::DENIED, "its token service ", realm->origin(), " has no TLS");
  }
  const std::string scopes =
      wanted["scope"].empty() ? concat("repository:", image_.repository, ":pull") : wanted["scope"];
  std::string query = "client_id=space";
  if (!wanted["service"].empty()) query += parameter("service", wanted["service"]);

  http_request request{.place = *realm};
  if (login_ && !login_->refresh_token.empty()) {
    request.form = query + parameter("scope", scopes) + parameter("grant_type", "refresh_token") +
                   parameter("refresh_token", login_->refresh_token);
  } else {
    for (const std::string_view scope : split(scopes, " ")) query += parameter("scope", scope);
    request.place.target += concat(realm->target.find('?') == std::string::npos ? '?' : '&', query);
    if (login_) request.authorization = basic_authorization(*login_);
  }
  http_response answer = SPACE_TRY(web_.fetch(request));
  if (answer.status() != 200) return refusal(answer);

  const json granted = parse_json(SPACE_TRY(answer.read_all(max_answer_bytes)));
  for (const char* name : {"token", "access_token"}) {
    std::string token = text_of(field(granted, name));
    if (!token.empty() && printable(token) == token) return token;
  }
  return fail(code::PROTOCOL, "its token service ", realm->origin(), " gave no usable token");
}

void repository::report_warnings(const http_response& answer) {
  constexpr std::string_view start = "299 - ";
  for (const std::string_view line : answer.headers("Warning")) {
    if (line.starts_with(start) && warnings_.size() < max_warnings &&
        warnings_.emplace(line).second) {
      notify_(concat(image_.registry, " warns: ", line.substr(start.size())));
    }
  }
}

failure repository::refusal(http_response& answer) {
  const int status = answer.status();
  const std::string said =
      concat(answer.place().origin(), " answers ", status, explanation_in(answer));
  if (status == 404) return fail(code::NOT_FOUND, "not found: ", said);
  if (status == 401 || status == 403) {
    if (login_)
      return fail(code::DENIED, "denied with the login from ", login_->source, ": ", said);
    return fail(code::DENIED, "denied: ", said, "; check the name, or run 'docker login ",
                image_.registry, '\'');
  }
  const bool may_pass = status == 408 || status == 429 || (status >= 500 && status != 501);
  if (const auto seconds = to_number<uint32_t>(answer.header("Retry-After"))) {
    asked_wait_ = std::chrono::seconds(*seconds);
  }
  return fail(may_pass ? code::INTERRUPTED : code::PROTOCOL, said);
}

}  // namespace space::registry
