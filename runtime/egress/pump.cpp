#include "runtime/egress/pump.hpp"

namespace space::egress {
namespace {

/// Fails only with `from`. If `to` stops reading, it may still have last words for the other way.
task<> copy(wire& from, wire& to, stream_filter filter) {
  for (result<> sent = co_await to.flush(); sent; sent = co_await to.flush()) {
    SPACE_CO_TRY(arrived, co_await from.read());
    if (arrived.empty()) {
      co_await to.end_output();
      break;
    }
    SPACE_CO_TRY(filtered, filter ? filter(arrived) : arrived);
    to.write(filtered);
  }
  co_return {};
}

}  // namespace

task<> pump(wire& near, wire& far, stream_filter inward_filter) {
  task<> outward = copy(near, far, nullptr);
  task<> inward = copy(far, near, std::move(inward_filter));
  outward.start();
  inward.start();
  co_await until_any_is_done(outward, inward);
  const bool near_has_ended = outward.is_done();
  result<> outcome = (near_has_ended ? outward : inward).await_resume();
  if (outcome) {
    task<>& rest = near_has_ended ? inward : outward;
    task<> gone = near_has_ended ? near.until_gone() : far.until_gone();
    gone.start();
    co_await until_any_is_done(rest, gone);
    outcome = (rest.is_done() ? rest : gone).await_resume();
  }
  if (!outcome) {
    near.abort();
    far.abort();
  }
  co_return outcome;
}

}  // namespace space::egress
