#include "runtime/launcher/criu_images.hpp"

#include <map>

#include "messages/frame.hpp"
#include "runtime/launcher/criu.hpp"
#include "runtime/launcher/id_ranges.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/units.hpp"

namespace space::launcher {
namespace {

using pb::criu::Process;

constexpr uint32_t format_version = 1;
constexpr const char* manifest_name = "manifest";

// An image is two magic numbers, then messages that each follow their size.
constexpr size_t header_bytes = 8;

void append_entry(std::string& image, const google::protobuf::MessageLite& entry) {
  const auto size = static_cast<uint32_t>(entry.ByteSizeLong());
  image.append(reinterpret_cast<const char*>(&size), sizeof size);
  entry.AppendToString(&image);
}

template <class Entry>
result<std::vector<Entry>> entries_in(std::string_view image) {
  std::vector<Entry> entries;
  for (size_t at = header_bytes; at < image.size();) {
    uint32_t size = 0;
    image.copy(reinterpret_cast<char*>(&size), sizeof size, at);
    at += sizeof size;
    if (at + size > image.size()) return fail(code::INTERNAL, "an image of CRIU's is cut off");
    entries.push_back(SPACE_TRY(parse<Entry>(image.substr(at, size))));
    at += size;
  }
  return entries;
}

result<> write_image(int images, const std::string& name, std::string_view contents) {
  const auto file = SPACE_TRY(os::open_at(images, name, O_WRONLY | O_CREAT | O_TRUNC, 0644));
  return os::write_all(file.get(), contents);
}

result<> mend_sessions(int images) {
  const std::string old_image = SPACE_TRY(os::read_file(images, "pstree.img"));
  std::string image = old_image.substr(0, header_bytes);
  for (const Process& each : with_restorable_sessions(SPACE_TRY(entries_in<Process>(old_image))))
    append_entry(image, each);
  return image == old_image ? result<>() : write_image(images, "pstree.img", image);
}

/// It was dumpable only for the dump.
result<> protect_guest(int images) {
  const std::string old_image = SPACE_TRY(os::read_file(images, "mm-1.img"));
  std::string image = old_image.substr(0, header_bytes);
  for (pb::criu::Memory& memory : SPACE_TRY(entries_in<pb::criu::Memory>(old_image))) {
    memory.set_dumpable(0);
    append_entry(image, memory);
  }
  return write_image(images, "mm-1.img", image);
}

/// Returns the header of the image that it replaces.
result<std::string> leave_ids_open(int images) {
  for (const std::string& name : SPACE_TRY(os::list_folder(images))) {
    if (!name.starts_with("userns-")) continue;
    std::string header = SPACE_TRY(os::read_file(images, name)).substr(0, header_bytes);
    SPACE_SYS(::unlinkat(images, name.c_str(), 0), "remove ", name);
    SPACE_SYS(::symlinkat(criu_run::path_of(id_maps_name).c_str(), images, name.c_str()), "link ",
              name);
    return header;
  }
  return fail(code::INTERNAL, "CRIU saved no user namespace");
}

}  // namespace

std::vector<Process> with_restorable_sessions(std::vector<Process> tree) {
  constexpr uint32_t first = 1;
  std::map<uint32_t, Process*> by_pid;
  for (Process& each : tree) by_pid[each.pid()] = &each;
  const auto descends_from = [&](uint32_t pid, uint32_t ancestor) {
    while (pid != ancestor && by_pid.contains(pid)) pid = by_pid[pid]->parent();
    return pid == ancestor;
  };
  for (Process& each : tree) {
    if (!by_pid.contains(each.session())) {
      each.set_session(first);
    } else if (each.parent() != first && !descends_from(each.pid(), each.session()) &&
               !descends_from(each.session(), each.pid())) {
      each.set_parent(each.session());
    }
  }

  std::multimap<uint32_t, const Process*> by_parent;
  for (const Process& each : tree) by_parent.emplace(each.parent(), &each);
  std::vector<Process> ordered;
  const auto add_children_of = [&](uint32_t pid) {
    for (auto [child, end] = by_parent.equal_range(pid); child != end; ++child)
      ordered.push_back(*child->second);
  };
  add_children_of(0);
  for (size_t next = 0; next < ordered.size(); ++next) add_children_of(ordered[next].pid());
  return ordered;
}

result<> finish_images(int images, pb::criu::Manifest manifest) {
  SPACE_TRY(mend_sessions(images));
  SPACE_TRY(protect_guest(images));
  manifest.set_format(format_version);
  manifest.set_id_maps_header(SPACE_TRY(leave_ids_open(images)));
  const std::string files = SPACE_TRY(os::read_file(images, "files.img", gibibyte));
  manifest.set_has_spare_links(files.find("/link_remap.") != std::string::npos);
  return write_image(images, manifest_name, manifest.SerializeAsString());
}

result<pb::criu::Manifest> read_manifest(int images) {
  auto manifest =
      SPACE_TRY(parse<pb::criu::Manifest>(SPACE_TRY(os::read_file(images, manifest_name))));
  if (manifest.format() == format_version) return manifest;
  return fail(code::UNSUPPORTED, "the saved processes have format ", manifest.format(),
              "; this spaced reads format ", format_version);
}

std::string id_maps_image(const pb::criu::Manifest& manifest, uid_t first_host_id) {
  pb::criu::IdMaps maps;
  maps.mutable_users()->set_first(0);
  maps.mutable_users()->set_first_on_host(first_host_id);
  maps.mutable_users()->set_count(ids_per_range);
  *maps.mutable_groups() = maps.users();
  std::string image = manifest.id_maps_header();
  append_entry(image, maps);
  return image;
}

}  // namespace space::launcher
