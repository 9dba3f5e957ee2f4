#include "bench/testbed.hpp"

#include <cstdlib>
#include <filesystem>

#include "runtime/os/text.hpp"

namespace space::bench {

testbed::testbed(settings chosen)
    : settings_(std::move(chosen)),
      binaries_(std::filesystem::read_symlink("/proc/self/exe").parent_path()) {}

result<test_node*> testbed::node() {
  if (!node_) {
    node_ = SPACE_TRY(another_node("node", ""));
    ::setenv("SPACE_ADDR", node_->address().c_str(), 1);
  }
  return node_.get();
}

result<std::unique_ptr<test_node>> testbed::another_node(const std::string& name,
                                                         const std::string& config,
                                                         bool imports_template) {
  // Or `auto` would take the host's own, where it has one.
  const char* no_image =
      config.find("microvm.image") == std::string::npos ? "microvm.image = '/nowhere'\n" : "";
  return test_node::start(binaries_ + "/spaced", path(name), no_image + config,
                          imports_template ? settings_.rootfs_tarball : "");
}

result<program> testbed::peer(const std::string& name, const std::string& tarball) {
  if (leaves_out(name.substr(0, name.find('-')))) return program();
  if (!peers_.contains(name)) {
    const std::string lines =
        SPACE_TRY(output_of({script("peers"), name, settings_.work_folder, tarball}));
    for (const std::string_view word : split(lines, "\n")) peers_[name].emplace_back(word);
  }
  return peers_[name];
}

result<bool> has_warm_sandbox(const testbed& bed, const test_node& node) {
  const program tree{bed.space().front() + "-admin", "tree", "--json"};
  const std::string actors =
      SPACE_TRY(output_of(program{"/usr/bin/env", "SPACE_ADDR=" + node.address()} + tree));
  return actors.find("pool-slot") != std::string::npos &&
         actors.find("starting") == std::string::npos;
}

result<> run_in(client& node, const std::string& session, const program& argv) {
  pb::Exec request;
  request.mutable_argv()->Add(argv.begin(), argv.end());
  request.set_no_input(true);
  const command_result end = SPACE_TRY(SPACE_TRY(node.exec(session, request)).finish());
  if (end.exit.status() == 0) return {};
  return fail(code::INTERNAL, argv[0], " ended with ", end.exit.status(), ": ", end.exit.message(),
              end.errors);
}

result<> run_true(client& node, const std::string& session) {
  return run_in(node, session, {"/bin/true"});
}

result<std::string> create_and_run(client& node, pb::Lifetime lifetime, pool_claims& claims) {
  pb::CreateSession request;
  request.set_lifetime(lifetime);
  const pb::Session session = SPACE_TRY(node.create(request));
  claims.add(session.from_warm_pool());
  SPACE_TRY(run_true(node, session.id()));
  return session.id();
}

}  // namespace space::bench
