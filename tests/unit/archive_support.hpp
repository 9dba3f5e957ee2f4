// Scratch folders and handmade archives, for the tests of copying and templates.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "runtime/archive/pack.hpp"
#include "runtime/archive/unpack.hpp"
#include "runtime/archive/writer.hpp"
#include "runtime/os/text.hpp"

namespace space::archive_support {

using archive::entry_kind;
using testing::HasSubstr;

struct member {
  archive::header header;
  std::string data;
};

inline member file(const std::string& path, const std::string& data = "", mode_t mode = 0644) {
  return {{.path = path, .mode = mode, .size = data.size()}, data};
}

inline member folder(const std::string& path, mode_t mode = 0755) {
  return {{.path = path, .kind = entry_kind::folder, .mode = mode}};
}

inline member symlink(const std::string& path, const std::string& target) {
  return {{.path = path, .kind = entry_kind::symlink, .mode = 0777, .target = target}};
}

inline member hard_link(const std::string& path, const std::string& target) {
  return {{.path = path, .kind = entry_kind::hard_link, .target = target}};
}

/// "ok", or the error's message.
template <class T>
std::string outcome(const result<T>& value) {
  return value ? "ok" : value.error().message;
}

inline void expect_ok(const result<>& done) { EXPECT_EQ(outcome(done), "ok"); }

inline archive::sink append_to(std::string& text) {
  return [&text](std::string_view data) {
    text += data;
    return result<>();
  };
}

inline std::string tar_of(const std::vector<member>& members) {
  std::string stream;
  archive::writer out(append_to(stream));
  for (const auto& [header, data] : members) {
    expect_ok(out.add(header));
    if (!data.empty()) expect_ok(out.write(0, data));
  }
  expect_ok(out.finish());
  return stream;
}

/// Runs each test in a fresh working directory, which holds an empty `root` to unpack into and,
/// beside it, an `outside/canary` that must come through unchanged.
class scratch_test : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(::mkdtemp(scratch_.data()), nullptr);
    ASSERT_EQ(::chdir(scratch_.c_str()), 0);
    shell("mkdir root outside && printf alive > outside/canary");
    root_ = os::open_at(AT_FDCWD, "root", O_RDONLY | O_DIRECTORY).value();
    outside_before_ = describe("outside");
  }

  void TearDown() override {
    EXPECT_EQ(describe("outside"), outside_before_);
    EXPECT_EQ(text_of("outside/canary"), "alive");
    shell("chmod -R u+rwx " + scratch_ + " && rm -rf " + scratch_);
    EXPECT_EQ(::fchdir(previous_.get()), 0);
  }

  /// The output of a script that must succeed.
  static std::string shell(const std::string& script) {
    FILE* child = ::popen(("set -e; " + script).c_str(), "r");  // NOLINT(cert-env33-c)
    const std::string output = os::read_all(::fileno(child), 64 << 20).value();
    EXPECT_EQ(::pclose(child), 0) << script;
    return output;
  }

  /// Every path with its kind, mode, link count, time and target.
  static std::string describe(const std::string& path) {
    return shell("find " + path + " -printf '%P %y %m %n %T@ %l\\n' | LC_ALL=C sort");
  }

  /// The paths beneath a folder, with a space between them.
  static std::string listing(const std::string& path) {
    return std::string(trim(
        shell("find " + path + " -mindepth 1 -printf '%P\\n' | LC_ALL=C sort | tr '\\n' ' '")));
  }

  static std::string text_of(const std::string& path) {
    return os::read_file(AT_FDCWD, path).value_or("(unreadable)");
  }

  static void save(const std::string& path, std::string_view data) {
    expect_ok(os::write_all(os::open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, 0644)->get(),
                            data));
  }

  static struct stat status(const std::string& path) {
    return archive::status_of(AT_FDCWD, path).value().value();
  }

  int root() const { return root_.get(); }
  std::string outside() const { return scratch_ + "/outside"; }

 private:
  os::unique_fd previous_ = os::open_at(AT_FDCWD, ".", O_PATH).value();
  std::string scratch_ = testing::TempDir() + "space-test-XXXXXX";
  os::unique_fd root_;
  std::string outside_before_;
};

}  // namespace space::archive_support
