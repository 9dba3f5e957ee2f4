#include "runtime/backends/backend_set.hpp"

#include "runtime/backends/absent_backend.hpp"
#include "runtime/os/text.hpp"

namespace space {

std::string new_sandbox_id(const std::string& backend) {
  std::string random = random_hex(sandbox_id_digits);
  if (backend == "native") return random;
  if (backend == "docker") return docker_digit + random;
  return (backend == "qemu" ? qemu_digit : firecracker_digit) + random;
}

backend_set::backend_set() {
  for (const char* name : backend_names)
    put(name, nullptr,
        fail(code::UNSUPPORTED,
             "this spaced has only Docker, since it did not start as root or has docker.only in "
             "its config"));
}

void backend_set::put(const std::string& name, std::unique_ptr<backend> one,
                      const result<>& is_offered) {
  entries_[name] = {one ? std::move(one) : std::make_unique<absent_backend>(is_offered.error()),
                    is_offered};
}

// `native` lists the machines too.
pb::Usage backend_set::measure_all() const {
  pb::Usage sum = named("native").measure("");
  add_usage(named("docker").measure(""), sum);
  return sum;
}

result<> backend_set::delete_template(const std::string& digest) const {
  for (const char* name : backend_names) SPACE_TRY(named(name).delete_template(digest));
  return {};
}

}  // namespace space
