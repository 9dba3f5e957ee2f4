#include "runtime/templates/trust.hpp"

#include <algorithm>

#include "messages/trust_contract.hpp"
#include "runtime/archive/writer.hpp"
#include "runtime/egress/encodings.hpp"
#include "runtime/os/text.hpp"
#include "runtime/os/units.hpp"
#include "runtime/templates/trust_formats.hpp"

namespace space::trust {
namespace {

using archive::entry_kind;

constexpr size_t max_file_bytes = 16 * mebibyte;
constexpr size_t max_total_bytes = 256 * mebibyte;

constexpr std::array bundles{
    "etc/ssl/certs/ca-certificates.crt",                 // Debian, Alpine, Arch
    "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora, RHEL
    "etc/pki/tls/certs/ca-bundle.crt",                   //
    "etc/ssl/ca-bundle.pem",                             // SUSE
    "var/lib/ca-certificates/ca-bundle.pem",             //
    "etc/ca-certificates/extracted/tls-ca-bundle.pem",   // Arch
    "etc/ssl/cert.pem",                                  // Alpine, LibreSSL
    "etc/pki/tls/cert.pem",
    "etc/pki/tls/certs/ca-bundle.trust.crt",
};

/// What the bundles are made from again.
constexpr std::array anchor_folders{"usr/local/share/ca-certificates",
                                    "etc/pki/ca-trust/source/anchors", "etc/pki/trust/anchors",
                                    "etc/ca-certificates/trust-source/anchors"};

constexpr std::array hashed_folders{"etc/ssl/certs", "etc/pki/tls/certs"};

/// Where update-ca-trust and its like put further copies.
constexpr std::array derived_folders{
    "etc/pki/ca-trust/extracted/pem",      "etc/pki/ca-trust/extracted/pem/directory-hash",
    "etc/pki/ca-trust/extracted/openssl",  "etc/ca-certificates/extracted",
    "etc/ca-certificates/extracted/cadir", "var/lib/ca-certificates/pem",
    "var/lib/ca-certificates/openssl"};

/// Unlike an NSS database, a policy holds for every user and profile, and for a browser that is
/// installed later.
constexpr std::array browser_policies{
    "etc/chromium/policies/managed/space-sandbox.json",
    "etc/opt/chrome/policies/managed/space-sandbox.json",
    "etc/opt/chrome_for_testing/policies/managed/space-sandbox.json"};

/// Changes files where they are, and collects what is new as one more layer.
class installer {
 public:
  installer(int root, const roots& given) : root_(root), given_(given) {}

  result<std::string> run(const pb::Defaults& defaults) {
    const auto authority = certificates_in(given_.authority);
    const auto hash = authority.empty() ? std::nullopt : subject_hash(authority.front());
    if (!hash) return fail(code::INTERNAL, "the node's authority is not a certificate");
    SPACE_TRY(forget_other_nodes());
    SPACE_TRY(extend_bundles(defaults));
    SPACE_TRY(add_file(authority_path + 1, given_.authority));
    std::string anchor = authority_path;
    for (const char* folder : anchor_folders) {
      if (!folders_.open(archive::parent_of(folder))) continue;
      anchor = concat('/', folder, "/space-sandbox.crt");
      SPACE_TRY(add_file(anchor.substr(1), given_.authority));
    }
    for (const char* folder : hashed_folders) {
      if (!folders_.open(folder) && folder != hashed_folders.front()) continue;
      SPACE_TRY(add_link(concat(folder, '/', *hash, ".0"), "space-sandbox.pem"));
      // A Java that Debian installs later takes each *.pem that links to an anchor.
      SPACE_TRY(add_link(concat(folder, "/space-sandbox.pem"), anchor));
    }
    const std::string policy =
        concat(R"({"CACertificates": [")", egress::to_base64(authority.front()), "\"]}\n");
    for (const char* path : browser_policies) SPACE_TRY(add_file(path, policy));
    SPACE_TRY(extend_java_stores(authority.front()));
    SPACE_TRY(out_.finish());
    return std::move(layer_);
  }

 private:
  result<> forget_other_nodes() {
    std::vector<std::string> doomed;  // Removed last: links among them lead to one another.
    const auto search = [&](const char* folder) -> result<> {
      const auto listed =
          folders_.open(folder).and_then([](int fd) { return os::list_folder(fd); });
      for (const std::string& name : listed.value_or(std::vector<std::string>())) {
        const std::string path = archive::join(folder, name);
        const std::string text = SPACE_TRY(read(path));
        const std::string kept = without_authorities(text);
        if (kept.size() == text.size()) continue;
        if (certificates_in(kept).empty()) {
          doomed.push_back(path);
        } else {
          SPACE_TRY(rewrite(path, kept));
        }
      }
      return {};
    };
    for (const char* folder : anchor_folders) SPACE_TRY(search(folder));
    for (const char* folder : hashed_folders) SPACE_TRY(search(folder));
    for (const char* folder : derived_folders) SPACE_TRY(search(folder));
    for (const std::string& path : doomed) {
      const int folder = SPACE_TRY(folders_.open(archive::parent_of(path)));
      if (::unlinkat(folder, archive::name_of(path).c_str(), 0) != 0 && errno != ENOENT)
        return os::fail_errno("remove /", path);
    }
    return {};
  }

  /// Returns what the file held besides. One without a certificate is left alone.
  result<std::string> extend_bundle(const std::string& path) {
    const std::string text = SPACE_TRY(read(path));
    if (certificates_in(text).empty()) return "";
    std::string others = without_authorities(text);
    if (!others.empty() && !others.ends_with('\n')) others += '\n';
    SPACE_TRY(rewrite(path, others + given_.authority));
    return others;
  }

  result<> extend_bundles(const pb::Defaults& defaults) {
    const char* main_bundle = nullptr;
    for (const char* path : bundles) {
      std::string others = SPACE_TRY(extend_bundle(path));
      if (main_bundle != nullptr || certificates_in(others).empty()) continue;
      main_bundle = path;
      public_roots_ = std::move(others);
    }
    if (main_bundle == nullptr) {
      main_bundle = bundles.front();
      if (!given_.public_roots.empty()) public_roots_ = concat(trim(given_.public_roots), '\n');
      SPACE_TRY(add_file(main_bundle, public_roots_ + given_.authority));
    }
    for (const std::string& setting : defaults.env()) {
      for (const auto& [name, usual] : variables) {
        if (setting.starts_with(concat(name, "=/")))
          SPACE_TRY(extend_bundle(setting.substr(setting.find('/'))));
      }
    }
    return add_link(bundle_path + 1, concat('/', main_bundle));
  }

  /// A JDK may be anywhere.
  result<> extend_java_stores(const std::string& authority) {
    return archive::walk(root_, "", "/", [&](const archive::tree_entry& entry) {
      const bool is_store = entry.name == "cacerts" || entry.name == "jssecacerts";
      return (is_store ? extend_java_store(entry, authority) : result<>()).map([] {
        return archive::step::enter;
      });
    });
  }

  result<> extend_java_store(const archive::tree_entry& entry, const std::string& authority) {
    const std::string store = SPACE_TRY(read(entry.path));
    if (const auto changed = java_store_with(store, authority))
      return rewrite(entry.path, *changed);
    if (store.empty() || !entry.path.ends_with("lib/security/cacerts") ||
        os::exists(entry.parent, "jssecacerts")) {
      return {};
    }
    // Java takes this one first, and then takes no other.
    const std::string fresh = new_java_store(certificates_in(public_roots_));
    SPACE_TRY(count(fresh.size()));
    return add_file(archive::join(archive::parent_of(entry.path), "jssecacerts"),
                    java_store_with(fresh, authority).value_or(fresh));
  }

  result<os::unique_fd> open(const std::string& path, int access) const {
    return os::open_at(root_, path, access | O_NONBLOCK, 0,
                       static_cast<uint64_t>(archive::links::stay_in_root));
  }

  result<> count(size_t bytes) {
    total_bytes_ += bytes;
    if (total_bytes_ <= max_total_bytes) return {};
    return fail(code::LIMIT, "its trust stores take more than ", format_size(max_total_bytes));
  }

  /// Empty unless the path leads to a file that could be a trust store.
  result<std::string> read(const std::string& path) {
    const auto file = open(path, O_RDONLY);
    struct stat status{};
    if (!file || ::fstat(file->get(), &status) != 0 || !S_ISREG(status.st_mode) ||
        std::cmp_greater(status.st_size, max_file_bytes)) {
      return "";
    }
    SPACE_TRY(count(status.st_size));
    return os::read_all(file->get(), max_file_bytes);
  }

  /// In place, so that links to it, its owner and its mode stay.
  result<> rewrite(const std::string& path, std::string_view data) const {
    const os::unique_fd file = SPACE_TRY(open(path, O_WRONLY));
    struct stat status{};
    SPACE_SYS(::fstat(file.get(), &status), "examine /", path);
    SPACE_SYS(::ftruncate(file.get(), 0), "empty /", path);
    SPACE_TRY(os::write_all(file.get(), data));
    const std::array times{status.st_atim, status.st_mtim};
    SPACE_SYS(::futimens(file.get(), times.data()), "date /", path);
    return {};
  }

  result<> add_folders_above(const std::string& path) {
    const std::string folder = archive::parent_of(path);
    if (folders_.open(folder)) return {};
    SPACE_TRY(add_folders_above(folder));
    return out_.add({.path = folder, .kind = entry_kind::folder, .mode = 0755});
  }

  result<> add_file(const std::string& path, std::string_view data) {
    SPACE_TRY(add_folders_above(path));
    SPACE_TRY(out_.add({.path = path, .size = data.size()}));
    return out_.write(0, data);
  }

  result<> add_link(const std::string& path, const std::string& target) {
    SPACE_TRY(add_folders_above(path));
    return out_.add({.path = path, .kind = entry_kind::symlink, .mode = 0777, .target = target});
  }

  int root_;
  const roots& given_;
  archive::folder_cursor folders_{root_, archive::links::stay_in_root};
  std::string public_roots_;
  size_t total_bytes_ = 0;
  std::string layer_;
  archive::writer out_{[this](std::string_view data) {
    layer_ += data;
    return result<>();
  }};
};

}  // namespace

result<> install(int root, archive::unpacker& tree, const roots& given,
                 const pb::Defaults& defaults) {
  if (given.authority.empty()) return {};
  archive::reader input(archive::read_from(SPACE_TRY(installer(root, given).run(defaults))));
  return tree.unpack(input);
}

}  // namespace space::trust
