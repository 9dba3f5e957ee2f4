// TSan does not see the atomic operations in Debian's libcaf_core, and would take every message
// between threads for a race. The loader prefers these functions to the library's. They show TSan
// the order that those give, where a suppression would hide every race in an actor.
#include <dlfcn.h>

#include <caf/blocking_actor.hpp>
#include <caf/detail/sync_request_bouncer.hpp>
#include <caf/scheduled_actor.hpp>

// NOLINTBEGIN(readability-identifier-naming): the runtime's names
extern "C" void __tsan_acquire(const void* address);
extern "C" void __tsan_release(const void* address);
// NOLINTEND(readability-identifier-naming)

namespace caf {
namespace {

/// The library's own member function, as a function of its object and its arguments.
template <class Result, class... Arguments>
auto original(const char* symbol) {
  return reinterpret_cast<Result (*)(const void*, Arguments...)>(::dlsym(RTLD_NEXT, symbol));
}

}  // namespace

// A message is received or turned away after it was sent.

void scheduled_actor::enqueue(mailbox_element_ptr sent, execution_unit* unit) {
  static const auto proceed = original<void, mailbox_element_ptr, execution_unit*>(
      "_ZN3caf15scheduled_actor7enqueueESt10unique_ptrINS_15mailbox_elementENS_6detail8disposerEE"
      "PNS_14execution_unitE");
  __tsan_release(sent.get());
  proceed(this, std::move(sent), unit);
}

void blocking_actor::enqueue(mailbox_element_ptr sent, execution_unit* unit) {
  static const auto proceed = original<void, mailbox_element_ptr, execution_unit*>(
      "_ZN3caf14blocking_actor7enqueueESt10unique_ptrINS_15mailbox_elementENS_6detail8disposerEE"
      "PNS_14execution_unitE");
  __tsan_release(sent.get());
  proceed(this, std::move(sent), unit);
}

intrusive::task_result scheduled_actor::mailbox_visitor::operator()(mailbox_element& received) {
  static const auto proceed = original<intrusive::task_result, mailbox_element&>(
      "_ZN3caf15scheduled_actor15mailbox_visitorclERNS_15mailbox_elementE");
  __tsan_acquire(&received);
  return proceed(this, received);
}

intrusive::task_result blocking_actor::mailbox_visitor::operator()(mailbox_element& received) {
  static const auto proceed = original<intrusive::task_result, mailbox_element&>(
      "_ZN3caf14blocking_actor15mailbox_visitorclERNS_15mailbox_elementE");
  __tsan_acquire(&received);
  return proceed(this, received);
}

void detail::sync_request_bouncer::operator()(const mailbox_element& refused) const {
  __tsan_acquire(&refused);
  (*this)(refused.sender, refused.mid);
}

// An object is destroyed after each of its owners has let go.

void ref_counted::deref() const noexcept {
  if (--rc_ == 0) request_deletion(true);
}

void intrusive_ptr_release_weak(actor_control_block* block) {
  if (--block->weak_refs == 0) block->block_dtor(block);
}

void intrusive_ptr_release(actor_control_block* block) {
  if (--block->strong_refs != 0) return;
  block->data_dtor(block->get());
  intrusive_ptr_release_weak(block);
}

}  // namespace caf
