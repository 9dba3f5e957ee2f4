#include "runtime/storage/template_files.hpp"

namespace space::storage {

result<pb::Template> template_files::unpack(const std::string& draft,
                                            const pb::UnpackTemplate& request, int input) {
  pb::LauncherRequest outer;
  outer.set_subject(draft);
  *outer.mutable_unpack_template() = request;
  return SPACE_TRY(launcher_.call(outer, input)).reply.unpacked();
}

result<> template_files::publish(const std::string& draft, const std::string& digest) {
  pb::LauncherRequest request;
  request.set_subject(draft);
  request.set_publish_template(folder_name_of(digest));
  SPACE_TRY(launcher_.call(request));
  return {};
}

result<> template_files::remove(const std::string& draft_or_digest) {
  pb::LauncherRequest request;
  request.set_subject(folder_name_of(draft_or_digest));
  request.mutable_delete_template();
  SPACE_TRY(launcher_.call(request));
  return {};
}

result<> template_files::remove_all_but(const std::set<std::string>& digests) {
  pb::LauncherRequest request;
  request.mutable_list();
  const pb::LauncherReply found = SPACE_TRY(launcher_.call(request)).reply;
  for (const std::string& name : found.templates()) {
    if (!digests.contains("sha256:" + name)) SPACE_TRY(remove(name));
  }
  return {};
}

result<pb::StorageUse> template_files::measure() {
  pb::LauncherRequest request;
  request.mutable_measure_storage();
  return SPACE_TRY(launcher_.call(request)).reply.storage();
}

}  // namespace space::storage
