#include <sys/xattr.h>

#include "runtime/client/template_source_image.hpp"
#include "runtime/client/template_source_kind.hpp"
#include "runtime/node/certificates.hpp"
#include "runtime/templates/import.hpp"
#include "runtime/templates/sha256.hpp"
#include "runtime/templates/trust_formats.hpp"
#include "tests/unit/archive_support.hpp"

namespace space::archive_support {
namespace {

std::string digest_of(std::string_view data) {
  sha256 hash;
  hash.add(data);
  return hash.finish().value();
}

pb::ImportTemplate request_for(const std::vector<std::string>& layers) {
  pb::ImportTemplate request;
  for (const std::string& data : layers) {
    pb::Layer& layer = *request.add_layers();
    layer.set_size(data.size());
    layer.set_digest(digest_of(data));
    layer.set_whiteouts(true);
  }
  return request;
}

class templates : public scratch_test {
 protected:
  void SetUp() override {
    scratch_test::SetUp();
    if (::geteuid() != 0) GTEST_SKIP() << "setting owners needs root";
  }

  result<imported> import(const pb::ImportTemplate& request, const std::string& input,
                          uint64_t max_bytes = 64 << 20) {
    expect_ok(archive::remove_tree(root(), ""));
    save("input", input);
    return unpack_template(request, os::open_at(AT_FDCWD, "input", O_RDONLY)->get(), root(),
                           max_bytes, trusted);
  }

  std::string import_layers(const std::vector<member>& lower, const std::vector<member>& upper) {
    return outcome(
        import(request_for({tar_of(lower), tar_of(upper)}), tar_of(lower) + tar_of(upper)));
  }

  result<imported> import_source(const std::string& path) {
    const layer_feed feed = SPACE_TRY(open_template_source(path));
    std::string input;
    SPACE_TRY(feed.send(append_to(input)));
    defaults = feed.request.defaults();
    return import(feed.request, input);
  }

  /// Stores a blob of the layout `oci`, and returns the fields of its descriptor.
  static std::string blob(const std::string& data) {
    shell("mkdir -p oci/blobs/sha256; echo '{}' > oci/oci-layout");
    save("oci/" + blob_path(data), data);
    return concat(R"("digest":")", digest_of(data), R"(","size":)", data.size());
  }

  static std::string blob_path(const std::string& data) {
    return "blobs/sha256/" + digest_of(data).substr(7);
  }

  std::string config(std::string_view architecture = image_architecture()) const {
    return concat(R"({"os":"linux","architecture":")", architecture,
                  R"(","config":{"Env":["A=b"],"User":"app","WorkingDir":"/w"},)",
                  R"("rootfs":{"diff_ids":[")", digest_of(lower), R"(",")", digest_of(upper),
                  R"("]}})");
  }

  std::string manifest(std::string_view architecture) const {
    save("lower", lower);
    return blob(concat(R"({"config":{)", blob(config(architecture)), R"(},"layers":[{)",
                       blob(shell("gzip < lower")), "},{", blob(upper), "}]}"));
  }

  void expect_the_image(const std::string& path) {
    ASSERT_EQ(outcome(import_source(path)), "ok") << path;
    EXPECT_EQ(listing("root/app"), "kept new");
    EXPECT_EQ(concat(defaults.env(0), ' ', defaults.user(), ' ', defaults.workdir()), "A=b app /w");
  }

  const std::string lower = tar_of({file("app/kept"), file("app/gone")});
  const std::string upper = tar_of({file("app/.wh.gone"), file("app/new")});
  pb::Defaults defaults;
  trust::roots trusted;
};

TEST_F(templates, keep_owners_setuid_and_capabilities) {
  const std::string net_raw("\1\0\0\2\0\x20\0\0\0\0\0\0\0\0\0\0\0\0\0\0", 20);
  member ping = file("bin/ping", "x", 04755);
  ping.header.owner = {12, 1'000'000};
  ping.header.xattrs = {{"security.capability", net_raw}, {"trusted.overlay.redirect", "/x"}};
  ASSERT_EQ(import_layers({ping}, {{{.path = "bin/null", .kind = entry_kind::other}}}), "ok");
  shell("cp -a root tree");
  ASSERT_EQ(outcome(import_source("tree")), "ok");

  EXPECT_EQ(shell("cd root/bin; stat -c '%n %a %u %g' *"), "ping 4755 12 65534\n");
  std::string value(net_raw.size(), '\0');
  EXPECT_EQ(::getxattr("root/bin/ping", "security.capability", value.data(), value.size()), 20);
  EXPECT_EQ(value, net_raw);
  EXPECT_EQ(::getxattr("root/bin/ping", "trusted.overlay.redirect", nullptr, 0), -1);
}

TEST_F(templates, whiteouts_reach_only_lower_layers) {
  ASSERT_EQ(import_layers({file("t/late/old"), file("t/late/sub/old"), file("t/late/gone/old"),
                           file("t/tree/a/b"), file("t/both", "old"), file("t/was/x"),
                           file("t/real/x"), file("t/flat")},
                          {file("t/late/new"), file("t/late/sub/new"), folder("t/late/empty"),
                           file("t/late/.wh..wh..opq"), file("t/.wh.tree"), file("t/both", "new"),
                           file("t/.wh.both"), symlink("t/was", "real"), file("t/was/.wh.x"),
                           folder("t/flat"), file("t/absent/.wh.x")}),
            "ok");
  EXPECT_EQ(listing("root/t"),
            "both flat late late/empty late/new late/sub late/sub/new real real/x was");
  EXPECT_EQ(text_of("root/t/both"), "new");
  EXPECT_THAT(import_layers({file("a/b")}, {file("a/.wh...")}), HasSubstr("names no file"));
}

TEST_F(templates, links_resolve_inside_the_template) {
  for (const std::string& target : {outside(), std::string("../outside")}) {
    const member link = symlink("link", target);
    EXPECT_NE(import_layers({link}, {file("link/canary", "dead")}), "ok");
    EXPECT_NE(import_layers({link}, {hard_link("h", "link/canary")}), "ok");
    EXPECT_EQ(import_layers({link}, {file("link/.wh.canary"), file("link/.wh..wh..opq")}), "ok");
    EXPECT_EQ(import_layers({link}, {folder("link", 0700), file("link/canary")}), "ok");
    EXPECT_EQ(import_layers({symlink("etc", target)}, {symlink("dev", target)}), "ok");
  }
  ASSERT_EQ(import_layers({folder("usr/lib"), symlink("lib", "/usr/lib")}, {file("lib/a", "in")}),
            "ok");
  EXPECT_EQ(text_of("root/usr/lib/a"), "in");
}

TEST_F(templates, end_with_mount_points_and_host_files) {
  ASSERT_EQ(import_layers({folder("", 0700), file("dev/junk"), file("proc"), folder("etc/hosts")},
                          {symlink("etc/resolv.conf", outside() + "/canary")}),
            "ok");
  EXPECT_EQ(listing("root"),
            "dev etc etc/hostname etc/hosts etc/machine-id etc/resolv.conf proc sys tmp");
  EXPECT_EQ(shell("cd root; stat -c %A . proc tmp; cat etc/resolv.conf"),
            "drwxr-xr-x\ndrwxr-xr-x\ndrwxrwxrwt\nnameserver 127.0.0.53\n");
}

TEST_F(templates, layers_must_match_their_description) {
  const pb::ImportTemplate request = request_for({lower});
  EXPECT_EQ(outcome(import(request, lower)), "ok");
  for (const size_t position : {size_t{0}, lower.size() - 1}) {
    std::string corrupt = lower;
    corrupt[position] ^= 1;
    EXPECT_THAT(outcome(import(request, corrupt)), HasSubstr("layer 1: its digest should be"));
  }
  EXPECT_THAT(outcome(import(request, lower.substr(0, 2048))), HasSubstr("ends after 2048"));
  EXPECT_THAT(outcome(import(request, lower + "x")), HasSubstr("longer than"));
  pb::ImportTemplate wrong = request;
  wrong.mutable_layers(0)->set_diff_id(digest_of("other"));
  EXPECT_THAT(outcome(import(wrong, lower)), HasSubstr("its diff_id should be"));
}

TEST_F(templates, a_layer_with_a_digest_may_stop_at_its_last_byte_of_data) {
  const std::string whole = tar_of({file("bin/a", "last words")});
  const std::string bare = whole.substr(0, whole.find("last words") + 10);
  EXPECT_EQ(outcome(import(request_for({bare}), bare)), "ok");
  EXPECT_EQ(text_of("root/bin/a"), "last words");

  const std::string cut = bare.substr(0, bare.size() - 1);
  EXPECT_THAT(outcome(import(request_for({cut}), cut)), HasSubstr("cut short"));
  pb::ImportTemplate unverified;
  unverified.add_layers();
  EXPECT_THAT(outcome(import(unverified, bare)), HasSubstr("cut short"));
}

TEST_F(templates, expansion_is_capped) {
  save("plain", tar_of({file("zeros", std::string(4 << 20, '\0'))}));
  const std::string bomb = shell("zstd < plain");
  EXPECT_THAT(outcome(import(request_for({bomb}), bomb, 3 << 20)), HasSubstr("more than 3 MiB"));
  EXPECT_EQ(outcome(import(request_for({bomb}), bomb, 5 << 20)), "ok");
}

TEST_F(templates, the_digest_covers_contents_and_defaults_but_not_compression) {
  save("plain.tar", tar_of({file("bin/a", "1"), file("manifest.json", "{}")}));
  save("other.tar", tar_of({file("manifest.json", "{}"), file("bin/a", "1")}));
  shell("xz -k plain.tar other.tar");
  const std::string digest = import_source("plain.tar").value().digest;
  EXPECT_EQ(import_source("plain.tar.xz").value().digest, digest);
  EXPECT_NE(import_source("other.tar.xz").value().digest, digest);

  pb::ImportTemplate request = request_for({lower});
  const std::string without = import(request, lower).value().digest;
  request.mutable_defaults()->set_user("app");
  EXPECT_NE(import(request, lower).value().digest, without);
}

TEST_F(templates, an_oci_layout_gives_this_architecture) {
  const auto entry = [&](std::string_view architecture) {
    return concat('{', manifest(architecture), R"(,"platform":{"os":"linux","architecture":")",
                  architecture, R"("}})");
  };
  const std::string index =
      blob(concat(R"({"manifests":[)", entry("s390x"), ',', entry(image_architecture()), "]}"));
  save("oci/index.json", concat(R"({"manifests":[{"mediaType":"application/xml",)", blob("<a/>"),
                                "},{", index, "}]}"));
  shell("tar -C oci -cf oci.tar .; zstd -q oci.tar");
  for (const char* path : {"oci", "oci.tar", "oci.tar.zst"}) expect_the_image(path);

  save("oci/" + blob_path(config()), std::string(config().size(), ' '));
  EXPECT_THAT(outcome(import_source("oci")), HasSubstr("does not match its digest"));
  save("oci/index.json", concat(R"({"manifests":[{)", manifest("s390x"), "}]}"));
  EXPECT_THAT(outcome(import_source("oci")), HasSubstr("only for linux/s390x"));
}

TEST_F(templates, docker_archives_of_both_forms_import) {
  const auto listing = [](const std::string& config, const std::string& a, const std::string& b) {
    return file("manifest.json",
                concat(R"([{"Config":")", config, R"(","Layers":[")", a, R"(",")", b, R"("]}])"));
  };
  const std::string a(64, 'a');
  const std::string b(64, 'b');
  save("old.tar", tar_of({file(a + "/layer.tar", lower), file("first/layer.tar", upper),
                          symlink(b + "/layer.tar", "../first/layer.tar"), file("c.json", config()),
                          listing("c.json", a + "/layer.tar", b + "/layer.tar")}));
  save("new.tar", tar_of({file(blob_path(lower), lower), file(blob_path(upper), upper),
                          file(blob_path(config()), config()), file("index.json", "{}"),
                          listing(blob_path(config()), blob_path(lower), blob_path(upper)),
                          file("oci-layout", "{}")}));
  shell("gzip -k old.tar new.tar");
  for (const char* path : {"old.tar", "new.tar", "old.tar.gz", "new.tar.gz"})
    expect_the_image(path);
}

TEST_F(templates, anything_else_is_refused_with_a_reason) {
  shell("touch nothing; seq 1000 > text; gzip -k text; mkdir bare; gzip -k nothing");
  save("empty.tar", tar_of({}));
  save("wrapped.tar", tar_of({file("rootfs/bin/sh")}));
  for (const char* path : {"nothing", "empty.tar", "bare"}) {
    EXPECT_THAT(outcome(import_source(path)), HasSubstr("is empty"));
  }
  for (const char* path : {"text", "text.gz", "nothing.gz"}) {
    EXPECT_THAT(outcome(import_source(path)), HasSubstr("is not a root filesystem"));
  }
  EXPECT_THAT(outcome(import_source("wrapped.tar")), HasSubstr("its top has 'rootfs'"));
}

std::string authority_named(const std::string& name) {
  return signed_key::make_authority(name).value().to_pem().certificate;
}

class trust_stores : public templates {
 protected:
  trust_stores() { trusted = {ours, of_host}; }

  std::string import_tree(const std::vector<member>& members) { return import_layers(members, {}); }

  const std::string ours = authority_named("SPACE sandbox CA 1");
  const std::string theirs = authority_named("SPACE sandbox CA 2");
  const std::string of_host = authority_named("the host's root");
  const std::string own = authority_named("the template's root");
  const std::string debian = "etc/ssl/certs/ca-certificates.crt";
};

TEST_F(trust_stores, a_template_with_no_roots_gets_the_hosts) {
  ASSERT_EQ(import_tree({file("bin/sh"), file(debian, "no certificate")}), "ok");
  EXPECT_EQ(text_of("root/" + debian), of_host + ours);
  EXPECT_EQ(text_of("root/etc/space/ca.pem"), ours);
  EXPECT_EQ(archive::link_target(root(), "etc/space/ca-bundle.pem").value(), '/' + debian);
  const std::string hash(trim(shell("openssl x509 -noout -hash -in root/etc/space/ca.pem")));
  EXPECT_EQ(listing("root/etc/ssl/certs"),
            hash < "ca-" ? hash + ".0 ca-certificates.crt space-sandbox.pem"
                         : "ca-certificates.crt " + hash + ".0 space-sandbox.pem");
  EXPECT_FALSE(os::exists(root(), "usr"));
}

TEST_F(trust_stores, each_bundle_gets_the_authority_once_however_it_is_linked) {
  const std::string extracted = "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem";
  ASSERT_EQ(import_tree({file(extracted, "# a comment\n" + std::string(trim(own)), 0444),
                         symlink("etc/pki/tls/certs/ca-bundle.crt", '/' + extracted),
                         symlink("etc/pki/tls/cert.pem", "certs/ca-bundle.crt"),
                         symlink("etc/ssl/certs", "../pki/tls/certs"),
                         folder("etc/pki/ca-trust/source"), file("etc/ssl/cert.pem", own)}),
            "ok");
  EXPECT_EQ(text_of("root/" + extracted), "# a comment\n" + own + ours);
  EXPECT_EQ(status("root/" + extracted).st_mode & 0777, 0444U);
  EXPECT_EQ(text_of("root/etc/ssl/cert.pem"), own + ours);
  EXPECT_EQ(text_of("root/etc/pki/ca-trust/source/anchors/space-sandbox.crt"), ours);
  EXPECT_EQ(archive::link_target(root(), "etc/space/ca-bundle.pem").value(), '/' + extracted);
  EXPECT_TRUE(S_ISLNK(status("root/etc/ssl/certs").st_mode));
}

TEST_F(trust_stores, a_bundle_that_the_templates_environment_names_gets_it_too) {
  const std::string layer = tar_of({file("opt/roots.pem", own), file("opt/other.pem", own)});
  pb::ImportTemplate request = request_for({layer});
  request.mutable_defaults()->add_env("SSL_CERT_FILE=/opt/roots.pem");
  ASSERT_EQ(outcome(import(request, layer)), "ok");
  EXPECT_EQ(text_of("root/opt/roots.pem"), own + ours);
  EXPECT_EQ(text_of("root/opt/other.pem"), own);
}

TEST_F(trust_stores, another_nodes_authority_goes_and_the_digest_does_not_tell_them_apart) {
  const std::string store = trust::new_java_store(trust::certificates_in(own));
  const std::string layer =
      tar_of({file(debian, own), folder("usr/local/share"), file("jdk/cacerts", store)});
  const std::string digest = import(request_for({layer}), layer).value().digest;
  const auto contents = [] {
    return shell("cd root; find . | sort; find . -type f | sort | xargs md5sum");
  };
  const std::string fresh = contents();
  EXPECT_EQ(archive::link_target(root(), "etc/ssl/certs/space-sandbox.pem").value(),
            "/usr/local/share/ca-certificates/space-sandbox.crt");

  trusted.authority = theirs;
  EXPECT_EQ(import(request_for({layer}), layer).value().digest, digest);
  EXPECT_NE(contents(), fresh);
  shell("cp -a root tree; cp root/etc/space/ca.pem tree/etc/ssl/certs/copy.pem");
  trusted.authority = ours;
  ASSERT_EQ(outcome(import_source("tree")), "ok");
  EXPECT_EQ(contents(), fresh);
}

TEST_F(trust_stores, nothing_in_the_way_stops_an_import_or_leads_outside) {
  save("outside-bundle", own);
  const std::string beyond = outside() + "/../outside-bundle";
  const member fifo{{.path = "etc/ssl/cert.pem", .kind = entry_kind::fifo}};
  for (const std::vector<member>& members : std::vector<std::vector<member>>{
           {symlink(debian, beyond), symlink("etc/space", outside()), fifo},
           {symlink("etc/ssl/cert.pem", "../../../outside-bundle"), folder(debian + "/x")},
           {file("etc/ssl"), file("etc/space"), file("usr/local/share/ca-certificates")},
           {symlink("etc/ssl/certs", "certs"), symlink("lib/security/cacerts", beyond)}}) {
    ASSERT_EQ(import_tree(members), "ok");
    EXPECT_EQ(text_of("root/" + debian), of_host + ours);
    EXPECT_EQ(text_of("root/etc/space/ca.pem"), ours);
  }
  EXPECT_EQ(text_of("outside-bundle"), own);
}

TEST_F(trust_stores, a_damaged_java_store_is_not_taken_for_one) {
  const std::string authority = trust::certificates_in(ours).at(0);
  const std::string store = trust::new_java_store(trust::certificates_in(own + of_host));
  EXPECT_TRUE(trust::java_store_with(store, authority));
  for (size_t size = 0; size < store.size(); ++size)
    ASSERT_FALSE(trust::java_store_with(store.substr(0, size), authority)) << size;
}

}  // namespace
}  // namespace space::archive_support
