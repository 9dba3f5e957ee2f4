// The answers of AWS that the tests' real S3 never gives, from a server that plays them back.
#include "runtime/cluster/bucket.hpp"

#include <netinet/in.h>

#include <thread>

#include "runtime/os/marks.hpp"
#include "runtime/os/socket.hpp"
#include "tests/unit/support.hpp"

namespace space::cluster {
namespace {

using testing::HasSubstr;

std::string s3_answer(int status, const std::string& error = "", const std::string& fields = "") {
  const std::string body = error.empty() ? "" : concat("<Error>", error, "</Error>");
  return concat("HTTP/1.1 ", status, " \r\nConnection: close\r\nContent-Length: ", body.size(),
                "\r\n", fields, "\r\n", body);
}

/// For requests without a body.
class scripted_s3 {
 public:
  explicit scripted_s3(std::vector<std::string> answers) {
    sockaddr_in place{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof place;
    auto* address = reinterpret_cast<sockaddr*>(&place);
    EXPECT_EQ(::bind(listener_.get(), address, size), 0);
    EXPECT_EQ(::listen(listener_.get(), 1), 0);
    EXPECT_EQ(::getsockname(listener_.get(), address, &size), 0);
    settings_.bucket = concat("http://127.0.0.1:", ntohs(place.sin_port), "/space");
    settings_.access_key = settings_.secret_key = "key";
    server_ = std::jthread([this, answers = std::move(answers)] {
      constexpr std::chrono::seconds patience(20);
      for (const std::string& answer : answers) {
        const os::unique_fd client(::accept(listener_.get(), nullptr, nullptr));
        if (!client || !os::skip_to_mark(client.get(), "\r\n\r\n", patience)) return;
        std::ignore = os::send_mark(client.get(), answer, patience);
      }
    });
  }
  scripted_s3(const scripted_s3&) = delete;
  scripted_s3& operator=(const scripted_s3&) = delete;
  ~scripted_s3() { ::shutdown(listener_.get(), SHUT_RDWR); }

  bucket* operator->() { return &objects_; }

 private:
  os::unique_fd listener_{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  cluster_settings settings_;
  bucket objects_{settings_, "no roots"};
  std::jthread server_;
};

TEST(Bucket, RepeatsWhatS3AsksToHaveRepeated) {
  scripted_s3 s3({s3_answer(503, "<Code>SlowDown</Code>"),
                  s3_answer(409, "<Code>OperationAborted</Code>"), s3_answer(204),
                  s3_answer(501, "<Code>NotImplemented</Code>"), s3_answer(204)});
  EXPECT_EQ(message_of(s3->remove("name")), "");
  EXPECT_THAT(message_of(s3->remove("name")), HasSubstr("501 NotImplemented"));
}

TEST(Bucket, InAnotherRegionSaysWhatToChange) {
  scripted_s3 s3(
      {s3_answer(400, "<Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region>"),
       s3_answer(301, "<Code>PermanentRedirect</Code><Endpoint>space.s3.test</Endpoint>",
                 "x-amz-bucket-region: eu-west-2\r\n")});
  EXPECT_THAT(message_of(s3->get("name")), HasSubstr("set cluster.region to eu-west-1"));
  EXPECT_THAT(message_of(s3->get("name")),
              HasSubstr("set cluster.region to eu-west-2; it is at space.s3.test"));
}

TEST(Bucket, NeedsNoRightToList) {
  scripted_s3 s3({s3_answer(200), s3_answer(403), s3_answer(403, "<Code>AccessDenied</Code>")});
  EXPECT_TRUE(s3->has("there").value());
  EXPECT_FALSE(s3->has("missing").value());
  EXPECT_THAT(message_of(s3->remove("missing")), HasSubstr("403 AccessDenied"));
}

TEST(Bucket, RefusesAPathThatCouldNotBeSigned) {
  for (const char* path : {"", "/", "/space", "/space/Team_1.b-c~/"})
    EXPECT_EQ(message_of(bucket::place_of(concat("https://s3.test", path))), "") << path;
  for (const char* path : {"/space/env=prod", "/space/a+b", "/space?a", "/space#a"})
    EXPECT_THAT(message_of(bucket::place_of(concat("https://s3.test", path))),
                HasSubstr("only letters"));
}

}  // namespace
}  // namespace space::cluster
