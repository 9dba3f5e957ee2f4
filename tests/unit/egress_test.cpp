#include <rapidcheck.h>

#include "guest/dns.hpp"
#include "runtime/egress/encodings.hpp"
#include "runtime/egress/http_rewrite.hpp"
#include "runtime/egress/upstream_proxy.hpp"
#include "runtime/egress/websocket_scrubber.hpp"
#include "runtime/node/config.hpp"
#include "tests/unit/support.hpp"

namespace space::egress {
namespace {

using namespace std::string_literals;
using handling = passage::handling;
using testing::HasSubstr;
using testing::Not;

const std::string key = "sk-live/0123+abcdefghijklmnop";

shared_secret secret_for(const char* host) {
  return std::make_shared<secrets::secret>(secrets::secret{
      "KEY", "sk-placeholder", key, {}, {parse_rule(host).value()}, 0, needles({&key, 1})});
}

passage way_to(const destination& target, std::initializer_list<const char*> rules,
               const shared_secret& secret = nullptr, const ceiling& limit = {true, {}}) {
  permissions all{.ceiling = limit};
  for (const char* text : rules) all.grants.push_back({parse_rule(text).value()});
  if (secret) all.grants.push_back({secret->hosts[0], "secret KEY", secret});
  return {std::make_shared<permissions>(all), target};
}

/// Why a name that `rule` covers may not lead to `place`, or "".
std::string objection(const char* rule, const char* place, const ceiling& limit = {true, {}}) {
  const passage way = way_to({"a.example.com", 443}, {rule}, nullptr, limit);
  return way.check(way.opened_by(), {parse_address(place).value()}).value_or(refusal()).reason;
}

TEST(Rules, HaveOneSpelling) {
  for (const auto& [typed, canonical] : std::initializer_list<std::pair<const char*, const char*>>{
           {" API.Example.COM.\r\n", "api.example.com"},
           {"HTTPS://api.example.com:443/", "https://api.example.com"},
           {"post, get  api.example.com/V1/*", "GET,POST api.example.com/V1/*"},
           {"api.example.com/*", "api.example.com"},
           {"TCP://*.example.com:05432", "tcp://*.example.com:5432"},
           {"@WEB", "@web"}}) {
    EXPECT_EQ(parse_rule(typed).value_or(rule()).text, canonical) << typed;
    EXPECT_EQ(parse_rule(canonical).value_or(rule()).text, canonical);
  }
}

TEST(Rules, ABadOneIsRefusedWithItsCause) {
  for (const auto& [typed, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {"", "empty"},
           {"*", "@web"},
           {"a.*.com", "first label"},
           {"a.com b.com", "of its own"},
           {"a.com,b.com", "of its own"},
           {"a.com:0", "port"},
           {"a.com:65536", "port"},
           {"tcp://a.com", "needs a port"},
           {"GET tcp://a.com:1", "not inspected"},
           {"ssh://a.com", "tcp://"},
           {"localhost:80", "host.space.internal:80"},
           {"10.0.0.0/8", "not a network"},
           {"0x7f.1", "not an address"},
           {"010.1.2.3", "not an address"},
           {"169.254.169.254", "always refused"},
           {"[::1]:80", "by its name"},
           {"a.com/x?y", "query"},
           {"a.com/x/../y", ".."},
           {"bücher.example", "xn--"},
           {"a..com", "not a host name"}}) {
    EXPECT_THAT(message_of(parse_rule(typed)), HasSubstr(cause)) << typed;
  }
  EXPECT_THAT(message_of(parse_rule("https://me:hunter2@a.com")), Not(HasSubstr("hunter2")));
  EXPECT_THAT(message_of(parse_config("[policies.x]\nallow = ['a.com', '*']", "f")),
              HasSubstr("f:2: policies.x.allow: the rule '*'"));
}

TEST(Policy, ARuleCoversOnlyItsHostsAndPorts) {
  EXPECT_EQ(way_to({"a.example.com", 443}, {}).handled, handling::denied);
  EXPECT_EQ(way_to({"a.b.example.com", 80}, {"*.example.com"}).handled, handling::inspected);
  for (const destination& other :
       {destination{"example.com", 443}, {"badexample.com", 443}, {"a.example.com", 8443}})
    EXPECT_EQ(way_to(other, {"*.example.com"}).handled, handling::denied) << other.text();
  EXPECT_EQ(way_to({"host.space.internal", 80}, {"@web", "*.internal"}).handled, handling::denied);
}

TEST(Policy, NamedRulesComeBeforeTheWebAndASecretForcesInspection) {
  const destination api{"api.test", 443};
  EXPECT_EQ(way_to(api, {"@web"}).handled, handling::opaque);
  EXPECT_FALSE(way_to(api, {"@web", "GET api.test"}).decide({true, "POST", "/"}));
  EXPECT_EQ(way_to(api, {"api.test", "tcp://api.test:443"}).handled, handling::opaque);
  EXPECT_EQ(way_to(api, {"tcp://api.test:443"}, secret_for("api.test")).handled,
            handling::inspected);
}

TEST(Policy, ANarrowRuleCannotBeSlippedPast) {
  const passage way = way_to({"api.test", 443}, {"GET api.test/v1/*/items"});
  EXPECT_TRUE(way.decide({true, "GET", "/v1/a/b.json/items"}));
  for (const char* path :
       {"/v1/items", "/V1/a/items", "/v1/../items", "/v1/%2e%2E/items", "/v1/..;/items",
        "/v1/x%2f..%2f../items", "/v1/%252e%252e/items", "/v1/..\\x/items"})
    EXPECT_FALSE(way.decide({true, "GET", path})) << path;
  EXPECT_FALSE(way.decide({true, "GET", "/v1/a/items", true}));
  EXPECT_EQ(way.decide({true, "POST", "/v2"}).error().rule, "POST api.test/v2");
}

TEST(Policy, ASecretGoesOnlyOverTlsAndWithinItsScope) {
  const auto secrets = [](const char* host, const http_request& request) {
    return way_to({"api.test", 8080}, {"api.test:8080"}, secret_for(host))
        .decide(request)
        ->secrets.size();
  };
  EXPECT_EQ(secrets("api.test:8080", {true, "GET", "/"}), 1);
  EXPECT_EQ(secrets("api.test:8080", {false, "GET", "/"}), 0);
  EXPECT_EQ(secrets("http://api.test:8080", {false, "GET", "/"}), 1);
  EXPECT_EQ(secrets("POST api.test:8080", {true, "GET", "/"}), 0);
  EXPECT_EQ(secrets("api.test", {true, "GET", "/"}), 0);
}

TEST(Policy, MetadataAndLinkLocalAddressesAreAlwaysRefused) {
  for (const char* place : {"169.254.169.254", "::ffff:169.254.169.254", "64:ff9b::a9fe:a9fe",
                            "2002:a9fe:a9fe::1", "fe80::1", "fd00:ec2::254", "100.100.100.200",
                            "168.63.129.16", "0.0.0.0", "::", "224.0.0.1"})
    EXPECT_THAT(objection("a.example.com", place), HasSubstr("always refused")) << place;
}

TEST(Policy, APrivateAddressNeedsItsOwnRuleAndTheTenantsLeave) {
  for (const char* place : {"10.1.2.3", "::ffff:10.1.2.3", "127.0.0.1", "::1", "172.31.0.1",
                            "192.168.1.1", "100.64.0.1", "fd12::1", "64:ff9b::a01:203"}) {
    EXPECT_EQ(objection("a.example.com", place), "") << place;
    EXPECT_THAT(objection("*.example.com", place), HasSubstr("only public")) << place;
    EXPECT_THAT(objection("@web", place), HasSubstr("only public")) << place;
    EXPECT_THAT(objection("a.example.com", place, {}), HasSubstr("private_networks")) << place;
  }
  for (const char* place : {"11.0.0.1", "172.32.0.1", "2600::1"})
    EXPECT_EQ(objection("@web", place, {}), "") << place;
  const ceiling widened{false, {parse_network("10.1.0.0/17").value()}};
  EXPECT_EQ(objection("a.example.com", "10.1.127.255", widened), "");
  EXPECT_NE(objection("a.example.com", "10.1.128.0", widened), "");
}

TEST(UpstreamProxy, ServesAllButItsExceptions) {
  upstream_proxy proxy = parse_proxy("HTTP://me:p%40ss@Proxy.test:3128/").value();
  EXPECT_THAT(proxy.authorization, HasSubstr(to_base64("me:p@ss")));
  proxy.exceptions = {parse_exception(".corp.test").value(), parse_exception("10.0.0.0/8").value()};
  for (const char* host : {"corp.test", "a.corp.test", "10.9.9.9", "host.space.internal"})
    EXPECT_FALSE(proxy.serves(host)) << host;
  for (const char* host : {"mycorp.test", "11.0.0.1"}) EXPECT_TRUE(proxy.serves(host)) << host;
}

/// Its body, when it arrives a byte at a time.
result<std::string> trickled(http_parser& message, std::string_view text) {
  std::string kept;
  std::string body;
  bool has_head = false;
  for (const char each : text) {
    std::string_view input = kept += each;
    if (!has_head) has_head = SPACE_TRY(message.read_head(input));
    if (has_head) body += SPACE_TRY(message.read_body(input));
    kept = std::string(input);
  }
  if (!message.is_done()) return fail(code::INTERRUPTED, "unfinished");
  return body;
}

TEST(Http, ChunksAreReadHoweverTheyArrive) {
  const std::string head = "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
  http_parser empty(http_parser::reads::request);
  EXPECT_EQ(trickled(empty, head + "0\r\n\r\n").value_or("?"), "");
  http_parser message(http_parser::reads::request);
  EXPECT_EQ(trickled(message, head + "2;x=y\r\nab\r\n1\r\nc\r\n0\r\nSum: 1\r\nHost: b\r\n\r\n")
                .value_or("?"),
            "abc");
  EXPECT_EQ(message.trailers(), "Sum: 1\r\n");
}

TEST(Http, AmbiguousRequestsAreRefused) {
  for (const char* rest :
       {"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        "Transfer-Encoding: gzip\r\n\r\n", "Content-Length: 1\r\nContent-Length: 1\r\n\r\n",
        "Content-Length: +1\r\n\r\n", "Host: b\r\n\r\n", "A: b\r\n c\r\n\r\n", "A : b\r\n\r\n",
        "A: b\n\n", "Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\n-1\r\n"}) {
    http_parser message(http_parser::reads::request);
    EXPECT_EQ(trickled(message, "POST / HTTP/1.1\r\nHost: a\r\n"s + rest)
                  .map([](auto&&) { return code::INTERNAL; })
                  .or_else([](const error& cause) { return result<code::Code>(cause.code); })
                  .value(),
              code::PROTOCOL)
        << rest;
  }
}

TEST(Http, ASloppyResponseIsReadAsClientsWould) {
  http_parser message(http_parser::reads::response);
  EXPECT_EQ(trickled(message, "HTTP/1.1 200\nA: b\n c\nContent-Length: 2\n\nok").value_or("?"),
            "ok");
  EXPECT_EQ(message.head().headers.at(0).value, "b c");
}

TEST(Http, APlaceholderIsSwappedInAnyHeaderAndNowhereElse) {
  http_parser message(http_parser::reads::request);
  ASSERT_TRUE(trickled(message, concat("GET /?sk-placeholder HTTP/1.1\r\nHost: api.test\r\nX-Key: "
                                       "<sk-placeholder>\r\nauthorization: basic ",
                                       to_base64("me:sk-placeholder"),
                                       "\r\nUpgrade: h2c\r\nConnection: upgrade\r\n\r\n")));
  const std::array secrets{secret_for("api.test")};
  const auto out = rewrite_request(message.head(), {"api.test", 443}, secrets, nullptr, nullptr);
  EXPECT_EQ(out.head, concat("GET /?sk-placeholder HTTP/1.1\r\nHost: api.test\r\nX-Key: <", key,
                             ">\r\nauthorization: basic ", to_base64("me:" + key), "\r\n\r\n"));
  EXPECT_THAT(out.secrets_used, testing::ElementsAre("KEY"));
}

TEST(Base64, IsDecodedWholeOrNotAtAll) {
  EXPECT_EQ(from_base64(""), "");
  for (const char* text : {"QUI=", "QUI"}) EXPECT_EQ(from_base64(text), "AB");
  for (const char* text : {"QQ==QQ==", "    QUJD", "QUJD    ", "QU\nJD", "QUJDQ", "QU*D"})
    EXPECT_EQ(from_base64(text), std::nullopt) << text;
}

std::shared_ptr<const needles> sought() { return std::make_shared<needles>(std::array{key}); }

TEST(Scrubber, BlanksEveryEncodingHoweverTheStreamIsCut) {
  EXPECT_TRUE(rc::check([] {
    const auto before = *rc::gen::arbitrary<std::string>();
    const auto spelling =
        *rc::gen::element(key, percent_encoded(key), to_base64(before + key + "end"),
                          R"(sk-live\/0123+abcdefghijklmnop)"s);
    const std::string text = before + spelling + *rc::gen::arbitrary<std::string>();
    std::string whole = text;
    sought()->blank_out(whole);
    RC_ASSERT(whole.find(std::string(key.size(), '*')) != std::string::npos);
    scrubber stream(sought());
    std::string pieces;
    for (size_t at = 0, size = 0; at < text.size(); at += size)
      pieces += stream.feed(std::string_view(text).substr(at, size = *rc::gen::inRange(1, 40)));
    RC_ASSERT(pieces.append(stream.finish()) == whole);
  }));
}

TEST(Scrubber, HoldsBackOnlyAPossibleStartAndConfirmsNoGuess) {
  EXPECT_EQ(scrubber(sought()).feed("data: sk-live\n\n"), "data: sk-live\n\n");
  EXPECT_EQ(scrubber(sought()).feed("hello"), "hello");
  EXPECT_EQ(scrubber(sought()).feed("a sk-live/0"), "a ");
  EXPECT_EQ(scrubber(sought()).feed("a sk-live/9"), "a ");
}

TEST(Scrubber, FollowsAWebSocketMessageAcrossItsFragments) {
  const auto frames = [](const std::string& text) {
    return concat("\x01\x05", text.substr(0, 5), "\x89", static_cast<char>(text.size()), text,
                  "\x80", static_cast<char>(text.size() - 5), text.substr(5), "\x81\x02sk");
  };
  websocket_scrubber stream(sought());
  std::string output;
  for (const char each : frames(key)) output += stream.feed({&each, 1}).value();
  EXPECT_EQ(output, frames(std::string(key.size(), '*')));
  EXPECT_FALSE(stream.feed("\xc1\x01x"));
}

TEST(ByteRange, IsWidenedAndCutBackToWhatWasAsked) {
  const auto through = [](const char* asked, const char* given) {
    const byte_range range = byte_range::parse(asked).value();
    const auto [part, content_range] = range.within(given).value();
    return concat(range.widened(10), ": ", content_range, ", ", part.size, " after ", part.skipped);
  };
  EXPECT_EQ(through("bytes=20-21", "bytes 10-31/99"), "bytes=10-31: bytes 20-21/99, 2 after 10");
  EXPECT_EQ(through("bytes=3-", "bytes 0-98/99"), "bytes=0-: bytes 3-98/99, 96 after 3");
  EXPECT_EQ(through("bytes=-5", "bytes 84-98/99"), "bytes=-15: bytes 94-98/99, 5 after 10");
  EXPECT_EQ(through("bytes=99-200", "bytes 89-98/99"), "bytes=89-210: bytes */99, 0 after 0");
  for (const char* other : {"bytes=0-1,3-4", "bytes=-", "bytes=5-1", "items=0-1"})
    EXPECT_FALSE(byte_range::parse(other)) << other;
}

TEST(Dns, ANameKeepsItsStandInWhileItIsUsed) {
  guest::stand_ins names;
  const std::string question = "\3API\4test\0\0\1\0\1"s;
  const std::string answer = guest::answer_query("ID\1\0\0\1\0\0\0\0\0\0"s + question, names);
  EXPECT_EQ(answer, "ID\x81\x80\0\1\0\1\0\0\0\0"s + question +
                        "\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4\xc6\x12\0\2"s);
  const uint32_t unused = names.address_of("unused.test");
  for (size_t count = 0; count < guest::stand_ins::capacity; ++count) {
    names.address_of(concat(count, ".test"));
    ASSERT_EQ(names.name_of(0xc612'0002), "api.test");
  }
  EXPECT_EQ(names.name_of(unused), "");
}

}  // namespace
}  // namespace space::egress
