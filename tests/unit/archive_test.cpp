#include <rapidcheck.h>

#include <atomic>
#include <cstdio>
#include <thread>

#include "runtime/archive/decompress.hpp"
#include "runtime/archive/erofs.hpp"
#include "tests/unit/archive_support.hpp"

namespace space::archive_support {
namespace {

class archives : public scratch_test {
 protected:
  static std::string packed(const std::string& path) {
    std::string stream;
    const auto top = archive::open_for_packing(path).value();
    expect_ok(archive::pack(top.get(), append_to(stream)));
    return stream;
  }

  std::string unpack(const std::string& stream, const archive::unpack_options& options = {}) {
    archive::reader input(archive::read_from(stream));
    archive::unpacker files(root(), options);
    return outcome(files.unpack(input).and_then([&] { return files.finish(root()); }));
  }

  static void write_image(const std::string& folder) {
    const auto image = os::open_at(AT_FDCWD, folder + ".img", O_WRONLY | O_CREAT, 0644).value();
    expect_ok(archive::write_erofs(archive::open_for_packing(folder)->get(), image.get()));
  }

  static std::string decompressed(const std::string& stream) {
    std::string plain;
    const auto done = archive::decompress(archive::read_from(stream)).and_then([&](auto input) {
      return archive::pump(input, append_to(plain));
    });
    return done ? plain : done.error().message;
  }
};

constexpr auto varied_tree = R"sh(
  mkdir -p from/empty from/locked/inner; cd from
  echo text > plain; ln plain again; chmod 751 plain; ln -s plain link; ln -s /no/where dangling
  mkfifo fifo; echo kept > locked/inner/file; chmod 555 locked/inner locked
  echo raw > "$(printf 'not\377utf8')"; echo nfd > "$(printf 'e\314\201')"
  echo long > "$(printf 'n%.0s' $(seq 255))"; ln -s "$(printf 't%.0s' $(seq 4000))" far
  head -c 1000001 /dev/urandom > big; touch -d '1960-01-01' big; touch -d '2200-01-01 1:2:3.5' plain
)sh";

TEST_F(archives, a_copy_of_a_tree_gives_the_very_same_disk_image) {
  shell(varied_tree);
  shell("truncate -s 8M from/holed; echo end >> from/holed; cp -a --sparse=never from copy");
  shell("cp -a from older; touch -d 2001-01-01 older/big");
  for (const char* folder : {"from", "copy", "older"}) write_image(folder);
  shell("cmp from.img copy.img; ! cmp -s from.img older.img");
  EXPECT_LT(status("from.img").st_blocks * S_BLKSIZE, 4 << 20);
}

TEST_F(archives, a_tree_survives_the_round_trip) {
  shell(varied_tree);
  ASSERT_EQ(unpack(packed("from"), {.top = "to"}), "ok");
  EXPECT_EQ(describe("root/to"), describe("from"));
  shell("diff -r --no-dereference -x fifo from root/to");
}

TEST_F(archives, gnu_tar_reads_ours_and_we_read_its) {
  shell(std::string(varied_tree) + "echo end | dd of=holes bs=1M seek=9 status=none");
  save("ours.tar", packed("from"));
  shell("mkdir theirs; tar -C theirs --warning=none -xpf ours.tar");
  shell("diff -r --no-dereference -x fifo from theirs");
  for (const std::string format : {"gnu", "pax"}) {
    ASSERT_EQ(unpack(shell("tar -C from -cSH " + format + " ."), {.top = format}), "ok");
    shell("diff -r --no-dereference -x fifo from root/" + format);
  }
}

TEST_F(archives, holes_take_no_room_even_beyond_eight_gibibytes) {
  shell("mkdir from; cd from; truncate -s 20G void; echo start > ends; truncate -s 9G ends");
  shell("cd from; echo end >> ends; echo start > tail; truncate -s 1G tail");
  const std::string stream = packed("from");
  EXPECT_LT(stream.size(), 1U << 20);
  ASSERT_EQ(unpack(stream), "ok");
  EXPECT_EQ(shell("cd root; stat -c %s void ends tail; head -c6 tail; tail -c4 ends"),
            "21474836480\n9663676420\n1073741824\nstart\nend\n");
  EXPECT_LT(status("root/ends").st_blocks, 4096);
}

TEST_F(archives, pages_that_enter_a_pipe_uncopied_give_the_same_stream) {
  shell(std::string(varied_tree) + "cp big holed; truncate -s 9M holed; cat big big >> holed");
  os::pipe_ends pipe = os::make_pipe().value();
  std::string received;
  std::thread reader([&] { received = os::read_all(pipe.read.get(), 64 << 20).value(); });
  size_t copied = 0;
  const auto copy = [&](std::string_view data) {
    copied += data.size();
    return os::write_all(pipe.write.get(), data);
  };
  expect_ok(archive::pack(archive::open_for_packing("from")->get(), copy,
                          {.output_pipe = pipe.write.get()}));
  pipe.write.reset();
  reader.join();
  EXPECT_TRUE(received == packed("from"));
  EXPECT_LT(copied, received.size() / 2);
}

TEST_F(archives, a_file_that_states_no_size_keeps_its_contents) {
  shell("touch empty");
  ASSERT_EQ(unpack(packed("/proc/version"), {.top = "version"}), "ok");
  ASSERT_EQ(unpack(packed("empty"), {.top = "empty"}), "ok");
  EXPECT_THAT(text_of("root/version"), HasSubstr("Linux"));
  EXPECT_EQ(text_of("root/empty"), "");
}

TEST_F(archives, a_tree_may_be_deeper_than_the_kernels_longest_path) {
  std::string path = ".";
  for (int depth = 0; depth < 1100; ++depth) path += "/level";
  ASSERT_EQ(unpack(tar_of({file(path + "/leaf", "x"), hard_link("top", path + "/leaf")}),
                   {.top = "first"}),
            "ok");
  ASSERT_EQ(unpack(packed("root/first"), {.top = "second"}), "ok");
  EXPECT_EQ(shell("find root/second -name leaf -printf '%d %n'"), "1101 2");
  expect_ok(archive::remove_tree(root(), ""));
  EXPECT_EQ(listing("root"), "");
}

TEST_F(archives, random_trees_survive_the_round_trip) {
  const auto names = rc::gen::suchThat(rc::gen::nonEmpty<std::string>(), [](const auto& name) {
    return name.find('/') == std::string::npos && name != "." && name != "..";
  });
  const auto property = [&] {
    std::vector<member> members{folder("")};
    std::vector<std::string> folders{""};
    for (const std::string& name : *rc::gen::unique<std::vector<std::string>>(names)) {
      const std::string path = archive::join(*rc::gen::elementOf(folders), name);
      const mode_t mode = *rc::gen::inRange(0, 01000) | S_IRWXU;
      const std::string data(*rc::gen::inRange(0, 3000), *rc::gen::arbitrary<char>());
      members.push_back(
          *rc::gen::element(file(path, data, mode), folder(path, mode), symlink(path, *names)));
      members.back().header.modified = {*rc::gen::inRange(0, 1 << 30), *rc::gen::inRange(0, 999)};
      if (members.back().header.kind == entry_kind::folder) folders.push_back(path);
    }
    RC_ASSERT(unpack(tar_of(members), {.top = "tree"}) == "ok");
    // The walk's order: by name within each folder.
    std::ranges::sort(members, {}, [](const member& one) { return split(one.header.path, "/"); });
    RC_ASSERT(packed("root/tree") == tar_of(members));
    RC_ASSERT(outcome(archive::remove_tree(root(), "tree")) == "ok");
  };
  const auto verdict = rc::detail::checkTestable(
      property, rc::detail::TestMetadata(), rc::detail::TestParams{.seed = 2, .maxSuccess = 60});
  std::ostringstream report;
  rc::detail::printResultMessage(verdict, report);
  EXPECT_TRUE(verdict.is<rc::detail::SuccessResult>()) << report.str();
}

TEST_F(archives, a_cut_anywhere_is_an_error_and_spares_the_old_file) {
  const std::string data(2000, 'n');
  const std::string stream = tar_of({file("old", data), file("new", data)});
  for (size_t size = 0; size < stream.size() - 512; size += 128) {
    shell("rm -f root/new; printf before > root/old");
    EXPECT_NE(unpack(stream.substr(0, size)), "ok") << size;
    EXPECT_THAT(text_of("root/old"), testing::AnyOf("before", data));
    EXPECT_THAT(text_of("root/new"), testing::AnyOf("(unreadable)", data));
    EXPECT_THAT(listing("root"), testing::AnyOf("old", "new old"));
  }
}

TEST_F(archives, an_abandoned_writer_leaves_no_end_marker) {
  std::string stream;
  {
    archive::writer out(append_to(stream));
    expect_ok(out.add({.path = "half", .size = 2 << 20}));
    expect_ok(out.write(0, std::string(1 << 20, 'x')));
  }
  EXPECT_THAT(unpack(stream), HasSubstr("'half': the tar archive is damaged or cut short"));
}

TEST_F(archives, no_name_or_link_leads_outside) {
  EXPECT_THAT(unpack(tar_of({file("../outside/canary")})), HasSubstr("contains '..'"));
  EXPECT_THAT(unpack(tar_of({hard_link("h", "../outside/canary")})), HasSubstr("contains '..'"));
  EXPECT_THAT(unpack(tar_of({hard_link("h", outside() + "/canary")})), HasSubstr("No such file"));
  for (const std::string& target : {outside(), std::string("../outside")}) {
    const member link = symlink("link", target);
    EXPECT_THAT(unpack(tar_of({link, file("link/canary")})), HasSubstr("behind a symbolic link"));
    EXPECT_THAT(unpack(tar_of({link, folder("link", 0700)})), HasSubstr("is a symbolic link"));
    EXPECT_THAT(unpack(tar_of({link, hard_link("h", "link/canary")})), HasSubstr("hard link"));
    EXPECT_EQ(unpack(tar_of({symlink("f", target + "/canary"), file("f", "new")})), "ok");
  }
  EXPECT_EQ(unpack(tar_of({file(outside() + "/canary", "inside")})), "ok");
  EXPECT_EQ(text_of("root" + outside() + "/canary"), "inside");
}

TEST_F(archives, a_racing_rename_never_leads_outside) {
  shell("mkdir root/way from from/way; ln -s ../outside root/trap; ln -s ../outside from/trap");
  std::atomic<bool> is_over = false;
  std::thread racer([&] {
    while (!is_over) {
      ::renameat2(AT_FDCWD, "root/way", AT_FDCWD, "root/trap", RENAME_EXCHANGE);
      ::renameat2(AT_FDCWD, "from/way", AT_FDCWD, "from/trap", RENAME_EXCHANGE);
    }
  });
  const std::string stream = tar_of({folder("way", 0700), file("way/canary", "dead")});
  const auto from = archive::open_for_packing("from").value();
  int allowed = 0;
  int refused = 0;
  for (int round = 0; round < 200'000 && (allowed < 300 || refused < 300); ++round) {
    ++(unpack(stream) == "ok" ? allowed : refused);
    std::string taken;
    std::ignore = archive::pack(from.get(), append_to(taken));
    EXPECT_EQ(taken.find("canary"), std::string::npos);
  }
  is_over = true;
  racer.join();
  EXPECT_GT(allowed, 0);
  EXPECT_GT(refused, 0);
}

TEST_F(archives, a_copy_drops_setuid_and_leaves_existing_folders_alone) {
  shell("mkdir -m 1777 root/shared; echo kept > root/shared/kept");
  ASSERT_EQ(unpack(tar_of({folder("shared", 0700), file("tool", "", 06755), folder("d", 02775)})),
            "ok");
  EXPECT_EQ(shell("cd root; stat -c %a shared tool d"), "1777\n755\n775\n");
  EXPECT_THAT(unpack(tar_of({file("shared")})), HasSubstr("is a folder"));
  EXPECT_THAT(unpack(tar_of({folder("tool")})), HasSubstr("is a file"));
  EXPECT_EQ(listing("root"), "d shared shared/kept tool");
}

TEST_F(archives, limits_count_unlisted_folders_and_whole_blocks) {
  EXPECT_THAT(unpack(tar_of({file("a/b/c/d")}), {.max_entries = 3}), HasSubstr("more than 3"));
  EXPECT_EQ(unpack(tar_of({file("e/f/g")}), {.max_entries = 3}), "ok");
  const std::string two_files = tar_of({file("x", "1"), file("y", "2")});
  EXPECT_THAT(unpack(two_files, {.max_bytes = 8191}), HasSubstr("take more than"));
  EXPECT_EQ(unpack(two_files, {.max_bytes = 8192}), "ok");
}

TEST_F(archives, a_map_of_holes_cannot_take_unbounded_memory) {
  const auto unpack_with_holes = [this](uint64_t count) {
    std::vector<archive::extent> extents;
    for (uint64_t index = 1; index <= count; ++index) extents.push_back({2 * index, 0});
    std::string stream;
    archive::writer out(append_to(stream));
    expect_ok(out.add({.path = "holes", .size = 2 * count}, extents));
    expect_ok(out.finish());
    save("holes.tar", stream);
    const auto stored = archive::open_for_packing("holes.tar").value();
    archive::reader input(archive::read_from(stored.get()));
    return outcome(archive::unpacker(root(), {}).unpack(input));
  };
  EXPECT_EQ(unpack_with_holes(100'000), "ok");
  EXPECT_THAT(unpack_with_holes(1'000'000), HasSubstr("a tar header is over"));
}

TEST_F(archives, each_compression_is_undone_and_checked) {
  const std::string plain = shell("head -c 600000 /dev/urandom | tee plain");
  for (const std::string tool : {"gzip", "zstd", "xz", "bzip2"}) {
    std::string stream = shell(tool + " -1 < plain");
    EXPECT_TRUE(decompressed(stream + stream) == plain + plain) << tool;
    EXPECT_TRUE(decompressed(stream.substr(0, stream.size() - 3)).starts_with("the compr")) << tool;
    stream[stream.size() / 2] ^= 1;
    EXPECT_TRUE(decompressed(stream).starts_with("the compressed data is damaged")) << tool;
  }
  EXPECT_TRUE(decompressed(plain) == plain);
}

}  // namespace
}  // namespace space::archive_support
