#include "runtime/node/diagnosis.hpp"

#include <poll.h>

#include "runtime/node/template_catalog.hpp"
#include "runtime/os/link.hpp"

namespace space {
namespace {

constexpr int guest_patience_ms = 20'000;

result<> run_a_command(services& host, const std::string& backend, const std::string& template_digest) {
  const auto sandbox = SPACE_TRY(host.start_sandbox(backend, {"", template_digest, host.settings.default_limits(), false}));
  os::link guest(std::move(sandbox->channel), multiplexer::role::opener);
  pb::GuestRequest request;
  request.mutable_exec()->add_argv("true");
  SPACE_TRY(guest.open(request));
  guest.flush();
  pollfd readable{guest.fd(), POLLIN, 0};
  while (::poll(&readable, 1, guest_patience_ms) == 1) {
    while (const auto arrived = SPACE_TRY(guest.receive())) {
      if (arrived->kind != frame_kind::close) continue;
      const auto reply = SPACE_TRY(parse<pb::Reply>(*arrived));
      if (reply.has_error()) return failure(to_error(reply.error()));
      // An image may well lack `true`. To find that out, all else had to work.
      if (reply.exit().status() == 0 || reply.exit().reason() == pb::Exit::NOT_FOUND) return {};
      return fail(code::INTERNAL, "`true` ended with status ", reply.exit().status(), ' ',
                  reply.exit().message());
    }
  }
  return fail(code::INTERNAL, "the guest did not answer");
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

/// It is no fault of a node to lack one.
void check_other_backends(services& host, const std::string& template_digest, report& out) {
  for (const auto& [name, each] : host.backends.others()) {
    if (!each.is_usable) {
      out.add(name.c_str(), pb::Check::PASSED, "not offered: " + each.is_usable.error().message, "");
      continue;
    }
    const auto ran = run_a_command(host, name, template_digest);
    out.add(name.c_str(), warn_if(!ran), ran ? concat("ran a command (", each.one->describe(), ')') : ran.error().message,
            "see docs/backends.md");
  }
}

void check_storage(services& host, report& out) {
  const auto use = host.templates.measure();
  if (!use) return out.add("storage", pb::Check::FAILED, use.error().message, "restart spaced");
  out.add("storage", warn_if(use->free_bytes() < std::min(gibibyte, host.settings.headroom / 2)),
          concat(format_size(use->used_bytes()), " used, ", format_size(use->free_bytes()),
                 " free, ", format_size(use->reserved_bytes()), " reserved on the host's disk"),
          "free some of the disk that holds the state folder, or remove sessions and templates");
}

}  // namespace

pb::Diagnosis diagnose(services& host, const result<pb::Template>& default_template,
                       bool short_of_memory) {
  report out;
  if (default_template) {
    out.add("default template", pb::Check::PASSED, format_size(default_template->size_bytes()), "");
    const auto ran = run_a_command(host, "native", default_template->digest());
    out.add("sandbox", ran ? pb::Check::PASSED : pb::Check::FAILED,
            ran ? concat("ran a command within its limits (", host.backends.pool.describe(), ')')
                : ran.error().message,
            "see the host's checks and spaced's log");
    check_other_backends(host, default_template->digest(), out);
  } else {
    out.add("default template", pb::Check::FAILED, "there is none, so no sandbox was tried",
            "run config/quickstart, or `space template import default SOURCE`");
  }
  check_storage(host, out);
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
    if (check.name() == "default template") {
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
