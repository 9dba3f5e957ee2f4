#include "runtime/client/copy_secrets.hpp"
#include "runtime/client/copy_staging.hpp"
#include "tests/unit/archive_support.hpp"

namespace space::archive_support {
namespace {

class copying : public scratch_test {
 protected:
  static std::string copy_out(const std::string& stream, const std::string& destination = "root",
                              bool force = false) {
    archive::reader input(archive::read_from(stream));
    const bool is_folder = input.peek().value().value().kind == entry_kind::folder;
    return outcome(archive::place({"/src", destination, is_folder, /*is_exact=*/true})
                       .and_then([&](const archive::placement& place) {
                         return unpack_staged(input, place, force, [] { return result<>(); });
                       }));
  }

  static std::string copy_out(std::vector<member> members, bool force = false) {
    members.insert(members.begin(), folder(""));
    return copy_out(tar_of(members), "root", force);
  }

  /// "FOLDER|NAME", or the error.
  static std::string where(const archive::copy_request& request) {
    const auto place = archive::place(request);
    return place ? place->folder_path + '|' + place->name : place.error().message;
  }

  static void git(const std::string& script) {
    shell(
        "export HOME=$PWD GIT_CONFIG_NOSYSTEM=1; git config --global user.name A;"
        "git config --global user.email a@example.com; cd root; exec >/dev/null 2>&1;" +
        script);
  }

  static std::string secrets_in_root() {
    secret_finder finder("root");
    std::string found;
    const auto note = [&](const archive::tree_entry& entry, int fd) {
      if (finder.untracked_secret(entry, fd)) found += entry.path + ' ';
      return true;
    };
    std::string stream;
    expect_ok(archive::pack(archive::open_for_packing("root")->get(), append_to(stream),
                            {.leave_out = note}));
    return found;
  }
};

TEST_F(copying, destinations_follow_the_rules_of_cp) {
  shell("touch file; ln -s root link");
  EXPECT_EQ(where({"a/f", "root"}), "root|f");
  EXPECT_EQ(where({"a/f", "root/g"}), "root/|g");
  EXPECT_EQ(where({"a/f", "file"}), "|file");
  EXPECT_EQ(where({"a/d/", "root", true}), "root|d");
  EXPECT_EQ(where({"a/d/.", "root", true}), "root|");
  EXPECT_EQ(where({"a/d", "root/new/", true}), "root/|new");
  EXPECT_EQ(where({"a/f", "absent/"}), "open absent/: No such file or directory");
  EXPECT_EQ(where({"a/d", "absent/new", true}), "open absent/: No such file or directory");
  EXPECT_EQ(where({"a/f", "file/"}), "open file/: Not a directory");

  EXPECT_EQ(where({"a/d", "root", true, true}), "root|");
  EXPECT_EQ(where({"a/d", "x/y/z", true, true}), "x/y/|z");
  EXPECT_EQ(where({"a/f", "p/q/", false, true}), "p/q/|f");

  EXPECT_THAT(where({"a/f", "link"}), HasSubstr("is a symbolic link"));
  EXPECT_EQ(where({"a/f", "link/"}), "link/|f");
}

TEST_F(copying, a_sandbox_follows_links_but_no_magic_ones) {
  shell("ln -s root/real link; ln -s /proc/self/cwd/outside/canary magic");
  EXPECT_EQ(where({.source = "f", .destination = "link", .is_in_sandbox = true}), "root/|real");
  for (const char* path : {"/proc/self/cwd", "/proc/self/cwd/outside/new", "magic"}) {
    EXPECT_THAT(
        where({.source = "f", .destination = path, .is_exact = true, .is_in_sandbox = true}),
        HasSubstr("symbolic links"));
  }
  EXPECT_FALSE(archive::open_for_packing("magic", RESOLVE_NO_MAGICLINKS));
}

TEST_F(copying, out_follows_no_link_in_the_destination) {
  shell("cd root; ln -s ../outside way; ln -s ../outside/canary soft; echo old > a; ln a b");
  EXPECT_THAT(copy_out({file("first"), file("way/canary")}), HasSubstr("is a symbolic link"));
  EXPECT_EQ(listing("root"), "a b soft way");
  EXPECT_EQ(copy_out({file("soft", "new"), file("a", "new"), folder("d", 0555), file("d/f")}),
            "ok");
  EXPECT_EQ(text_of("root/soft") + text_of("root/a") + text_of("root/b"), "newnewold\n");
  EXPECT_EQ(status("root/d").st_mode & ALLPERMS, 0555);
}

TEST_F(copying, out_of_a_broken_stream_changes_nothing) {
  shell("echo old > root/a");
  const std::string stream = tar_of({folder(""), file("a", "new"), file("b", "new")});
  EXPECT_THAT(copy_out(stream.substr(0, stream.size() - 1024)), HasSubstr("cut short"));
  EXPECT_EQ(listing("root") + text_of("root/a"), "aold\n");
}

TEST_F(copying, out_of_an_ordinary_repository_needs_no_force) {
  git("git init; echo 1 > config; git add .; git commit -m 1; cp -a . ../copy; cd ../copy;"
      "git checkout -b hooks/config; echo 2 > config; git commit -am 2");
  std::string stream;
  expect_ok(archive::pack(archive::open_for_packing("copy")->get(), append_to(stream)));
  const ino_t config = status("root/.git/config").st_ino;
  EXPECT_EQ(copy_out(stream), "ok");
  EXPECT_EQ(status("root/.git/config").st_ino, config);
  EXPECT_EQ(shell("cd root; git status --short; git log --format=%s"), "2\n1\n");
}

TEST_F(copying, out_needs_force_for_what_git_would_run) {
  git("git init; git init nested; git init --bare bare; git init --bare .git/modules/a/b;"
      "git config core.hooksPath tools/hooks; git config include.path ../shared.ini;"
      "mkdir -p tools/hooks idle; touch idle/config;"
      "ln -s ../check tools/hooks/pre-push; printf x > .git/hooks/idle");
  const std::string before = listing("root");
  const std::vector<std::vector<member>> attempts{
      {file(".git/hooks/pre-commit")},
      {file(".git/hooks/idle", "x", 0755)},
      {file(".git/config")},
      {file(".GIT/Config")},
      {file(".git/commondir")},
      {file(".git/rebase-merge/git-rebase-todo")},
      {file(".git/modules/a/b/config")},
      {file("nested/.git/hooks/post-merge")},
      {file("bare/hooks/update")},
      {file("sub/.git", "gitdir: ../elsewhere")},
      {symlink("sub/.git", "../elsewhere")},
      {symlink(".git/FETCH_HEAD", "config")},
      {file("plain"), hard_link(".git/hooks/pre-commit", "plain")},
      {file("new/HEAD"), folder("new/objects"), folder("new/refs"), file("new/config")},
      {file("idle/HEAD"), folder("idle/objects"), folder("idle/refs")},
      {file("tools/hooks/pre-commit")},
      {file("tools/check")},
      {file("shared.ini")},
      {file(".gitconfig")},
  };
  for (std::vector<member> members : attempts) {
    members.insert(members.begin(), file("+harmless"));
    EXPECT_THAT(copy_out(members), HasSubstr("--force")) << members.back().header.path;
    EXPECT_EQ(listing("root"), before);
  }
  EXPECT_THAT(copy_out(tar_of({file("")}), "root/.git/hooks/pre-commit"), HasSubstr("--force"));
  EXPECT_EQ(copy_out({file("app/config"), file("app/hooks/use.js"), file("tools/other")}), "ok");
  EXPECT_EQ(copy_out({file(".git/hooks/pre-commit", "forced")}, /*force=*/true), "ok");
  EXPECT_EQ(text_of("root/.git/hooks/pre-commit"), "forced");
}

TEST_F(copying, out_needs_force_for_an_include_in_the_home_folder) {
  git("git init; git config include.path '~/root/mine.ini'");
  const char* given = std::getenv("HOME");
  const std::string home = given == nullptr ? "/" : given;
  ::setenv("HOME", std::string(trim(shell("pwd"))).c_str(), 1);
  EXPECT_THAT(copy_out({file("mine.ini")}), HasSubstr("--force"));
  ::setenv("HOME", home.c_str(), 1);
}

TEST_F(copying, out_judges_each_folder_by_its_own_ancestors) {
  git("git init --bare a; git init --bare c");
  EXPECT_EQ(copy_out({file("a/description2"), symlink("ab/link", "x"), file("b/hooks/use.js")}),
            "ok");
  EXPECT_THAT(copy_out({file("b/other"), file("c/hooks/deep/er")}), HasSubstr("--force"));
}

// Reading the holes would take minutes.
TEST_F(copying, out_compares_the_data_of_both_files_and_no_shared_hole) {
  const auto copy_again = [] {
    std::string stream;
    expect_ok(archive::pack(archive::open_for_packing("holed")->get(), append_to(stream)));
    const ino_t before = status("root/holed").st_ino;
    EXPECT_EQ(copy_out(stream, "root/holed"), "ok");
    return status("root/holed").st_ino == before ? "kept" : "replaced";
  };
  const std::string write = "echo x | dd bs=1G seek=5 conv=notrunc status=none of=";
  shell("echo start > holed; truncate -s 2T holed; cp holed root");
  EXPECT_STREQ(copy_again(), "kept");
  shell(write + "root/holed");
  EXPECT_STREQ(copy_again(), "replaced");
  shell(write + "holed");
  EXPECT_STREQ(copy_again(), "replaced");
  EXPECT_STREQ(copy_again(), "kept");
}

TEST_F(copying, in_finds_the_secrets_that_git_does_not_track) {
  git("git init; git init sub; mkdir deep venv venv/.env; key='-----BEGIN EC PRIVATE KEY-----';"
      "touch .env .env.local .env.example deep/.env sub/.env sub/id_rsa id_rsa.pub venv/.env/x;"
      "echo $key > deploy; echo $key > fixture.pem; echo \"x = '$key'\" > parser.py;"
      "echo '-----BEGIN CERTIFICATE-----' > ca.pem; git add deep fixture.pem; git -C sub add .env");
  EXPECT_EQ(secrets_in_root(), ".env .env.local deploy sub/id_rsa ");
  shell("rm -rf root/.git");
  EXPECT_EQ(secrets_in_root(), ".env .env.local deep/.env deploy fixture.pem sub/id_rsa ");
}

TEST_F(copying, in_finds_files_of_passwords) {
  shell(
      "cd root; mkdir .aws app; touch .netrc .git-credentials .aws/credentials .aws/config;"
      "touch app/credentials; echo save-exact=true > app/.npmrc;"
      "echo //registry.example.com/:_authToken=x > .npmrc");
  EXPECT_EQ(secrets_in_root(), ".aws/credentials .git-credentials .netrc .npmrc ");
}

TEST_F(copying, in_runs_no_program_that_a_repository_names) {
  git("git init; touch .env; git add .env; git config core.fsmonitor 'touch ../ran; false'");
  EXPECT_EQ(secrets_in_root(), "");
  EXPECT_FALSE(os::exists(AT_FDCWD, "ran"));
  git("git ls-files");
  EXPECT_TRUE(os::exists(AT_FDCWD, "ran"));
}

}  // namespace
}  // namespace space::archive_support
