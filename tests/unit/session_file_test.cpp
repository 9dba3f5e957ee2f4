#include "runtime/archive/compress.hpp"
#include "runtime/archive/decompress.hpp"
#include "runtime/client/digest.hpp"
#include "runtime/client/session_file_format.hpp"
#include "tests/unit/archive_support.hpp"

namespace space {
namespace {

using namespace archive_support;

class session_file : public scratch_test {
 protected:
  static image_layer layer_of(const std::string& name, const std::string& plain) {
    std::string blob;
    archive::compressor encoder(append_to(blob));
    expect_ok(encoder.write(plain));
    expect_ok(encoder.finish());
    save(name, blob);
    const auto holder = std::make_shared<os::unique_fd>(*os::open_at(AT_FDCWD, name, O_RDONLY));
    image_layer layer{.file = {holder, 0, blob.size()}};
    layer.description.set_digest(digest_of(blob));
    layer.description.set_diff_id(digest_of(plain));
    return layer;
  }

  std::string exported(const pb::Session& settings = example()) const {
    std::string text;
    expect_ok(write_session_image({settings, layer_of("base", base), layer_of("changes", changes)},
                                  append_to(text)));
    return text;
  }

  static pb::Session example() {
    pb::Session settings;
    settings.set_template_name("default");
    settings.mutable_defaults()->add_env("RAW=\xff\n");
    settings.mutable_limits()->set_millicpus(1500);
    settings.add_labels()->set_key("team");
    return settings;
  }

  static std::string refusal_of(const std::string& text) {
    save("file", text);
    return outcome(read_session_image("file"));
  }

  /// The file with one edit to its manifest, and an index that agrees.
  std::string with_manifest_edit(const std::string& script) const {
    save("file", exported());
    return shell(concat("mkdir -p layout; cd layout; tar xf ../file; cd blobs/sha256;",
                        "old=$(grep -l space.format *); sed -i '", script, "' $old;",
                        "new=$(sha256sum < $old | cut -c-64); mv $old $new; cd ../..;",
                        "sed -i s/$old/$new/ index.json; tar c .; rm -r ../layout"));
  }

  const std::string base = tar_of({file("bin/sh", std::string(1 << 20, 'x'))});
  const std::string changes = tar_of({file("bin/.wh.sh")});
};

TEST_F(session_file, gives_back_the_layers_and_the_portable_settings) {
  pb::Session settings = example();
  settings.set_id("0123456789ab");
  save("file", exported(settings));
  const session_image read = read_session_image("file").value();
  EXPECT_EQ(read.settings.SerializeAsString(), example().SerializeAsString());
  for (const auto& [layer, wanted] : {std::pair(read.base, base), {read.changes, changes}}) {
    std::string plain;
    expect_ok(archive::pump(*archive::decompress(*layer.file.read()), append_to(plain)));
    EXPECT_EQ(plain, wanted);
    EXPECT_EQ(layer.description.diff_id(), digest_of(wanted));
  }
}

TEST_F(session_file, is_refused_wherever_it_is_cut) {
  const std::string whole = exported();
  constexpr size_t end_marker_bytes = 1024;
  for (size_t size = 1024; size <= whole.size() - end_marker_bytes; size += 256) {
    EXPECT_THAT(refusal_of(whole.substr(0, size)), HasSubstr("cut short")) << size;
  }
}

TEST_F(session_file, names_what_else_a_file_is) {
  EXPECT_EQ(refusal_of(""), "it is empty");
  EXPECT_THAT(refusal_of(std::string(2000, 'x')), HasSubstr("not a tar archive"));
  EXPECT_THAT(refusal_of(base), HasSubstr("a tar archive, but not an exported session"));
  EXPECT_THAT(refusal_of(with_manifest_edit("s/space.format/other.format/")),
              HasSubstr("an image, but not an exported session"));
  EXPECT_THAT(refusal_of(with_manifest_edit(R"(s/version":"1/version":"2/)")),
              HasSubstr("format version '2'"));
  EXPECT_EQ(outcome(read_session_image("root")), "it is not a regular file");
}

TEST_F(session_file, notices_altered_settings) {
  std::string text = exported();
  text[text.find("space.session.settings") + 28] ^= 1;
  EXPECT_THAT(refusal_of(text), HasSubstr("does not match its digest"));
}

}  // namespace
}  // namespace space
