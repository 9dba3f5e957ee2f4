#include <google/protobuf/io/coded_stream.h>
#include <sys/xattr.h>

#include <filesystem>
#include <random>

#include "runtime/archive/xattrs.hpp"
#include "runtime/changes/read.hpp"
#include "tests/unit/archive_support.hpp"

namespace space {
namespace {

using namespace archive_support;
using namespace std::string_literals;
using form = pb::ReadSnapshot;
using testing::Not;

/// Compares the folders `old` and `new`: everywhere, unless a test gives hints.
class changes_test : public scratch_test {
 protected:
  changes_test() { hints.nodes[0] = {.is_changed = true, .is_moved = true}; }

  /// Runs `before` in `old`, and `edit` in a copy of that called `new`.
  static void make_sides(const std::string& before, const std::string& edit) {
    shell(concat("mkdir old; (cd old; ", before, "); cp -a old new; cd new; ", edit));
  }

  void hint(const std::string& path, bool is_moved = false) {
    hints.nodes[0].is_moved = false;
    size_t node = changed_paths::root;
    for (const std::string_view part : split(path, "/"))
      node = hints.child(node, std::string(part));
    hints.nodes[node].is_changed = true;
    hints.nodes[node].is_moved = is_moved;
  }

  /// The output, which is also left in the file `output`, or else the error.
  std::string read(form::Form wanted, const std::string& path = "/") const {
    const auto output = os::open_at(AT_FDCWD, "output", O_WRONLY | O_CREAT | O_TRUNC, 0644);
    const result<> written = write_snapshot(wanted, path, hints, output->get(), {"old", "new"});
    return written ? os::read_file(AT_FDCWD, "output", 64 << 20).value() : outcome(written);
  }

  /// Such as "A/added C/changed R/removed/".
  std::string listed(const std::string& path = "/") const {
    const std::string encoded = read(form::CHANGES, path);
    google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(encoded.data()),
                                                 static_cast<int>(encoded.size()));
    std::string text;
    std::string record;
    for (int size = 0; input.ReadVarintSizeAsInt(&size) && input.ReadString(&record, size);) {
      pb::Change change;
      EXPECT_TRUE(change.ParseFromString(record));
      text += concat(' ', "ACR"[change.kind()], change.path(), change.is_folder() ? "/" : "");
    }
    return std::string(trim(text));
  }

  /// The files that git finds in the patch.
  std::string patched(const std::string& path = "/") const {
    read(form::PATCH, path);
    return std::string(trim(shell("git apply --allow-empty --numstat output | cut -f3 | xargs")));
  }

  /// All that git can know of a tree.
  static std::string as_git_sees(const std::string& path) {
    return shell(concat("cd ", path, "; { find . -type l -printf '%p %l\\n'; find . -type f -perm ",
                        "-100; find . -type f -exec md5sum {} +; } | LC_ALL=C sort"));
  }

  void expect_patch_applies() const {
    read(form::PATCH);
    // A checkout has no empty folders.
    shell(
        "cp -a old host; cd host; find . -mindepth 1 -type d -empty -delete;"
        "git apply --allow-empty --whitespace=nowarn ../output");
    EXPECT_EQ(as_git_sees("host"), as_git_sees("new"));
    shell("rm -r host");
  }

  /// Applies the layer to a copy of `old` in `root`.
  void expect_layer_applies() const {
    shell("find root -mindepth 1 -delete; cp -a old/. root");
    archive::reader input(archive::read_from(read(form::LAYER)));
    archive::unpacker files(root(), {.is_image = true});
    expect_ok(files.unpack_layer(input));
    expect_ok(files.finish(root()));
    EXPECT_EQ(describe("root"), describe("new"));
    EXPECT_EQ(as_git_sees("root"), as_git_sees("new"));
  }

  changed_paths hints;
};

using change_list = changes_test;
using patch = changes_test;
using layer = changes_test;

TEST_F(change_list, names_what_differs_and_not_what_was_touched) {
  make_sides(
      "mkdir -p gone/sub kept; echo a | tee gone/sub/f kept/touched mode text type >/dev/null;"
      "ln -s a link; mkfifo pipe",
      "rm -r gone type; mkdir -p added/sub type; touch kept/touched pipe; chmod +x mode;"
      "echo b > text; touch -r ../old/text text; ln -sf b link; mkfifo type/pipe");
  EXPECT_EQ(listed(),
            "A/added/ A/added/sub/ R/gone/ R/gone/sub/ R/gone/sub/f C/link C/mode C/text C/type/ "
            "A/type/pipe");
  EXPECT_EQ(listed("/kept/../gone//sub/"), "R/gone/sub/ R/gone/sub/f");
  EXPECT_THAT(read(form::CHANGES, "/absent"), HasSubstr("'/absent': no such file"));
}

TEST_F(change_list, looks_only_where_the_hints_point) {
  make_sides("mkdir -p a b moved/sub; touch a/named a/other a/gone b/gone moved/sub/f",
             "rm a/gone b/gone; echo new | tee a/named a/other moved/sub/f > /dev/null");
  hint("a");
  hint("a/named");
  hint("a/on-neither-side");
  hint("moved", /*is_moved=*/true);
  EXPECT_EQ(listed(), "R/a/gone C/a/named C/moved/sub/f");
  EXPECT_EQ(listed("/moved/sub"), "C/moved/sub/f");
  EXPECT_EQ(listed("/b"), "");
}

TEST_F(change_list, follows_no_link) {
  make_sides("mkdir swapped; touch swapped/canary", "rm -r swapped; ln -s ../outside swapped");
  EXPECT_EQ(listed(), "C/swapped R/swapped/canary");
  EXPECT_EQ(listed("/swapped/canary"), "R/swapped/canary");
}

TEST_F(change_list, compares_huge_sparse_files_by_their_data) {
  make_sides("truncate -s 1T same other",
             "printf x | dd of=other bs=1 seek=900G conv=notrunc 2>&1");
  EXPECT_EQ(listed(), "C/other");
}

TEST_F(change_list, reaches_beyond_the_longest_path) {
  make_sides(":", ":");
  auto folder = os::open_at(AT_FDCWD, "new", O_PATH);
  const std::string name(200, 'd');
  std::string path;
  for (int depth = 0; depth < 100; ++depth, path += '/' + name) {
    expect_ok(os::make_folder(folder->get(), name));
    folder = os::open_at(folder->get(), name, O_PATH);
  }
  EXPECT_TRUE(listed().ends_with(concat(" A", path, '/')));
  EXPECT_THAT(read(form::PATCH), HasSubstr("the path is over 16384 bytes"));
}

TEST_F(patch, is_what_git_writes) {
  make_sides("seq 20 > text; echo a > 'a b'; echo gone > gone; touch mode",
             "sed -i 's/^7$/seven/' text; printf b > 'a b'; rm gone; chmod +x mode; touch empty;"
             "echo x > \"$(printf 'q\"\\t\\303\\251')\"; ln -s text link");
  EXPECT_EQ(read(form::PATCH),
            shell("export GIT_DIR=$PWD/git GIT_CONFIG_GLOBAL=/dev/null; git init -q;"
                  "git --work-tree=old add -A; tree=$(git write-tree); git --work-tree=new add -A;"
                  "git diff --cached --full-index --no-renames $tree"));
}

TEST_F(patch, leaves_out_what_git_ignores_unless_it_is_tracked) {
  make_sides(
      "mkdir -p src/build src/sub src/gone; cd src; git init -q; printf '*.log\\nbuild/\\n' > "
      ".gitignore; echo secret > .git/info/exclude; echo '!keep.log' > sub/.gitignore;"
      "echo '*.o' > gone/.gitignore; touch build/tracked gone/a.o tracked.log;"
      "git add -f build/tracked tracked.log",
      "cd src; rm -r gone; git rm -q --cached tracked.log; for f in a.log secret plain "
      "build/tracked build/out tracked.log sub/keep.log sub/b.log; do echo x > $f; done");
  EXPECT_EQ(patched("/src"), "build/tracked gone/.gitignore plain sub/keep.log tracked.log");
  EXPECT_EQ(patched("/src/sub"), "keep.log");
  EXPECT_EQ(patched("/src/build"), "out tracked");
}

TEST_F(patch, gives_a_submodule_its_own_rules_and_index) {
  make_sides(
      "git init -q; echo '*.log' > .gitignore; git init -q --separate-git-dir .git/sub sub;"
      "cd sub; echo 'gitdir: ../.git/sub' > .git; echo '*.o' > .gitignore; touch tracked.o;"
      "git add -f tracked.o",
      "echo x | tee sub/a.log sub/a.o sub/tracked.o > /dev/null");
  EXPECT_EQ(patched(), "sub/a.log sub/tracked.o");
}

TEST_F(patch, reads_patterns_as_git_does) {
  make_sides("git init -q",
             "for d in . a a/b a/b/c b b/a; do mkdir -p $d; for f in f x.o x.c '#' '!' 'y ' Z; do "
             "echo > \"$d/$f\"; done; done");
  for (const char* rules :
       {"f",           "/f",         "a/f",           "a/",           "f/",
        "**/b/f",      "a/**",       "a/**/f",        "**",           "*/f",
        "a/*\n!a/b",   "a**f",       "a\n!a/f",       "*\n!*/\n!*.c", "x.[!c]",
        "[[:upper:]]", "?",          "#\n\\!",        "\\#",          "y\\ ",
        "f  ",         "f\r\nZ\r\n", "\xef\xbb\xbfZ", "a/**/",        "**/a/**/c",
        "[",           "/\n!\nf\\",  "b/**/**/f"}) {
    save("new/.git/info/exclude", rules);
    EXPECT_EQ(patched(), trim(shell("git -C new ls-files -o --exclude-standard | xargs"))) << rules;
  }
}

TEST_F(patch, takes_no_rules_from_links_or_fifos) {
  make_sides(
      "mkdir -p .git/info sub; mkfifo .gitignore .git/index; echo '*.o' > .git/info/exclude;"
      "echo '*' > all; ln -s ../all sub/.gitignore",
      "touch a.o sub/f; mkfifo pipe");
  EXPECT_EQ(patched(), "sub/f");
}

TEST_F(patch, refuses_before_it_writes_anything) {
  make_sides("truncate -s 1G same; ln -s . link",
             "echo a > a; chmod +x same; truncate -s 101M big");
  EXPECT_THAT(read(form::PATCH), HasSubstr("'/big': has 101 MiB, and a patch takes files of up"));
  EXPECT_EQ(text_of("output"), "");
  EXPECT_THAT(read(form::PATCH, "/a"), HasSubstr("'/a': is not a folder"));
  EXPECT_THAT(read(form::PATCH, "/link"), HasSubstr("'/link': is a symbolic link"));
  shell("echo big > new/.gitignore");
  EXPECT_EQ(patched(), ".gitignore a same");
}

/// Few names and few lines, so that two trees meet in every way.
class random_tree {
 public:
  explicit random_tree(unsigned seed) : random_(seed) {}

  void fill(const std::string& path, int depth = 0) {
    std::filesystem::create_directory(path);
    for (const char* name : {"a", "b c", "-d ", "\"e\\", "f\n\t\x01", "\xff\xc3\xa9"}) {
      const std::string child = concat(path, '/', name);
      const unsigned kind = below(8);
      if (kind < 2 && depth < 2) fill(child, depth + 1);
      if (kind == 2) std::filesystem::create_symlink(below(2) == 0 ? "absent" : "no\nwhere", child);
      if (kind > 3) add_file(child);
    }
  }

 private:
  unsigned below(size_t bound) { return random_() % bound; }

  void add_file(const std::string& path) {
    const std::array pieces{"one\n"s,         "two\n"s,
                            "dos\r\n"s,       "\n"s,
                            "-- x\n"s,        "\\ y"s,
                            "\xfe"s,          "\0\1\2"s,
                            "@@ -1 +1 @@\n"s, std::string(9000, 'z')};
    std::string text;
    for (unsigned count = below(8); count > 0; --count) text += pieces[below(pieces.size())];
    const auto file = os::open_at(AT_FDCWD, path, O_WRONLY | O_CREAT, below(3) == 0 ? 0755 : 0644);
    expect_ok(os::write_all(file->get(), text));
  }

  std::mt19937 random_;
};

TEST_F(changes_test, a_patch_and_a_layer_turn_one_random_tree_into_another) {
  for (unsigned seed = 0; seed < 20 && !HasFailure(); ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    shell("rm -rf old new");
    random_tree trees(seed);
    trees.fill("old");
    trees.fill("new");
    expect_patch_applies();
    expect_layer_applies();
  }
}

TEST_F(layer, keeps_links_holes_times_and_attributes) {
  make_sides("mkdir folder; echo a > linked",
             "ln linked again; truncate -s 8M sparse; echo end >> sparse; chmod 4751 sparse;"
             "mkfifo pipe; touch -d '2001-02-03 04:05:06.123456789' folder linked");
  if (::setxattr("old/folder", "user.dropped", "1", 1, 0) != 0) GTEST_SKIP() << "no xattrs here";
  ASSERT_EQ(::setxattr("new/folder", "user.100% = odd", "a\0b", 3, 0), 0);
  expect_layer_applies();
  EXPECT_LT(status("root/sparse").st_blocks, 1024);
  EXPECT_EQ(archive::read_xattrs(os::open_at(root(), "folder", O_RDONLY)->get()).value(),
            (archive::xattr_map{{"user.100% = odd", "a\0b"s}}));
}

TEST_F(layer, holds_only_what_the_hints_name_and_one_whiteout_a_folder) {
  make_sides("mkdir -p gone/sub kept; touch kept/same", "rm -r gone; touch kept/added");
  hint("kept/added");
  read(form::LAYER);
  EXPECT_EQ(shell("tar tf output 2>/dev/null | xargs"), "./ .wh.gone kept/ kept/added\n");
}

TEST_F(layer, refuses_a_file_that_would_pass_for_a_whiteout) {
  make_sides("touch victim", "touch .wh.victim");
  EXPECT_THAT(read(form::LAYER), HasSubstr("'/.wh.victim': a name that starts with '.wh.'"));
  EXPECT_THAT(read(form::WHOLE), HasSubstr(".wh.victim\0"s));
  EXPECT_THAT(read(form::TEMPLATE), Not(HasSubstr(".wh.victim")));
}

}  // namespace
}  // namespace space
