#include "runtime/node/diagnosis.hpp"

#include <future>

#include "runtime/cluster/member.hpp"
#include "runtime/node/guest_call.hpp"
#include "runtime/node/probes.hpp"
#include "runtime/node/starter.hpp"
#include "runtime/node/template_catalog.hpp"
#include "runtime/os/text.hpp"

namespace space {
namespace {

result<> run_a_command(services& host, const std::string& backend,
                       const std::string& template_digest) {
  pb::Limits limits = host.settings.default_limits();
  if (backend == "docker") limits.clear_disk_bytes();
  const auto sandbox =
      SPACE_TRY(host.starter->from_template(backend, {"", template_digest, limits, false}));
  pb::GuestRequest request;
  request.mutable_exec()->add_argv("true");
  const pb::Exit exit =
      SPACE_TRY(
          guest_call(std::move(sandbox->channel)).ask(request, host.settings.machine_patience))
          .reply.exit();
  // An image may well lack `true`. To find that out, all else had to work.
  if (exit.status() == 0 || exit.reason() == pb::Exit::NOT_FOUND) return {};
  return fail(code::INTERNAL, "`true` ended with status ", exit.status(), ' ',
              printable(exit.message()));
}

struct report {
  pb::Diagnosis diagnosis;

  void add(const char* name, pb::Check::Outcome outcome, const std::string& detail,
           const char* fix) {
    pb::Check& check = *diagnosis.add_checks();
    check.set_name(name);
    check.set_outcome(outcome);
    check.set_detail(detail);
    if (outcome != pb::Check::PASSED) check.set_fix(fix);
  }
};

pb::Check::Outcome warn_if(bool worrying) {
  return worrying ? pb::Check::WARNING : pb::Check::PASSED;
}

/// A machine that has hung will most likely hang again, so that probe is not waited for.
result<> probe_anew(services& host, const std::string& backend) {
  constexpr auto time_to_boot = std::chrono::seconds(3);
  if (host.probes->choose(backend, {})) return host.probes->runs_commands(backend, true);
  const auto done = std::make_shared<std::promise<result<>>>();
  auto outcome = done->get_future();
  host.slow_starts.submit(
      [&host, backend, done] { done->set_value(host.probes->runs_commands(backend, true)); });
  if (outcome.wait_for(time_to_boot) == std::future_status::ready) return outcome.get();
  result<> last = host.probes->runs_commands(backend);
  if (!last)
    last.error().message += concat("; that was its last probe, and a new one ends within ",
                                   format_duration(host.settings.machine_patience));
  return last;
}

/// It is no fault of a node to lack one.
void check_backends(services& host, bool again, report& out) {
  std::map<std::string, std::future<result<>>> probing;
  for (const char* name : backend_names) {
    if (!host.backends.is_offered(name)) continue;
    probing[name] = std::async(std::launch::async, [&host, name, again] {
      return again ? probe_anew(host, name) : host.probes->runs_commands(name);
    });
  }
  for (const char* name : backend_names) {
    if (const result<>& offered = host.backends.is_offered(name); !offered) {
      out.add(name, pb::Check::PASSED, "not offered: " + offered.error().message, "");
      continue;
    }
    const result<> ran = probing[name].get();
    out.add(
        name, warn_if(!ran),
        ran ? concat("works (", host.backends.named(name).describe(), ')') : ran.error().message,
        "see docs/backends.md");
  }
  if (!host.backends.is_offered("native")) return;
  const result<> saved = host.probes->saves_processes("native", again);
  out.add("process snapshots", warn_if(!saved),
          saved ? "CRIU dumped and restored a native sandbox" : saved.error().message,
          "run config/get-criu, and restart spaced; until then, give --files-only");
}

void check_sandbox(services& host, const isolation_floor& floor, const std::string& template_digest,
                   report& out) {
  const auto ran = host.probes->settle("", floor).and_then([&](const route& chosen) {
    return run_a_command(host, chosen.backend, template_digest).map([&] { return chosen.backend; });
  });
  out.add("sandbox", ran ? pb::Check::PASSED : pb::Check::FAILED,
          ran ? concat("ran a command within its limits on ", *ran,
                       ", the strongest backend that works here")
              : ran.error().message,
          "see the other checks and spaced's log");
}

void check_storage(services& host, report& out) {
  const auto use = host.templates.measure_storage();
  if (!use) return out.add("storage", pb::Check::FAILED, use.error().message, "restart spaced");
  out.add("storage", warn_if(use->free_bytes() < std::min(gibibyte, host.settings.headroom / 2)),
          concat(format_size(use->used_bytes()), " used, ", format_size(use->free_bytes()),
                 " free, ", format_size(use->reserved_bytes()), " reserved on the host's disk"),
          "free some of the disk that holds the state folder, or remove sessions and templates");
}

}  // namespace

pb::Diagnosis diagnose(services& host, const std::string& tenant, bool may_share_kernel,
                       const result<pb::Template>& default_template, bool short_of_memory) {
  report out;
  out.diagnosis.set_has_only_docker(host.settings.only_docker ||
                                    host.settings.cluster.control_only);
  if (host.cluster) host.cluster->diagnose(out.diagnosis);
  if (host.settings.cluster.control_only) return out.diagnosis;
  if (host.cluster && default_template)
    std::ignore = host.cluster->files.provide_template(default_template->digest());
  check_backends(host, is_local_tenant(tenant), out);
  if (default_template) {
    out.add("default template", pb::Check::PASSED, format_size(default_template->size_bytes()), "");
    check_sandbox(host, floor_for(host.settings, tenant, may_share_kernel),
                  default_template->digest(), out);
  } else {
    out.add("default template", pb::Check::FAILED, "there is none, so no sandbox was tried",
            "run `sudo space-setup`, or `space template import default SOURCE`");
  }
  if (!host.settings.only_docker) check_storage(host, out);
  const config& settings = host.settings;
  out.add("memory", warn_if(short_of_memory),
          concat(short_of_memory ? "short; " : "", format_size(settings.node_memory),
                 " for all sandboxes, at most ", format_size(settings.memory_ceiling), " each"),
          "remove sessions, or free memory on the host");
  if (const auto& where = settings.metrics_listen) {
    const bool served = host.metrics.is_served();
    out.add("metrics", warn_if(!served),
            concat(served ? "http://" : "cannot listen on ", where->host, ':', where->port,
                   served ? "/metrics" : ""),
            "set metrics.listen to a free port, and restart spaced");
  }
  if (const auto& where = settings.remote_listen) {
    out.add("remote clients", pb::Check::PASSED,
            concat("tls://", where->host, ':', where->port, ", with ",
                   settings.remote_certificate_file.empty()
                       ? "remote-ca.pem in the state folder as SPACE_CA_FILE"
                       : settings.remote_certificate_file),
            "");
  }
  return out.diagnosis;
}

pb::Diagnosis as_shown_to(const std::string& tenant, pb::Diagnosis diagnosis) {
  if (is_local_tenant(tenant)) return diagnosis;
  report out;
  for (const pb::Check& check : diagnosis.checks()) {
    if (check.name() == "default template" || check.detail().starts_with("not offered")) {
      *out.diagnosis.add_checks() = check;
    } else if (check.name() != "metrics" && check.name() != "remote clients") {
      out.add(check.name().c_str(), check.outcome(),
              check.outcome() == pb::Check::PASSED ? "fine" : "not as it should be",
              "ask the node's operator to run `space doctor`");
    }
  }
  return out.diagnosis;
}

}  // namespace space
