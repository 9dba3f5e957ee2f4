#include "runtime/registry/builder.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "runtime/client/digest.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/program.hpp"
#include "runtime/os/text.hpp"

namespace space::registry {
namespace {

using word_list = std::vector<std::string>;

constexpr std::array builders{"docker", "podman", "buildah"};

result<std::string> choose_builder(const std::optional<std::string>& wanted) {
  if (wanted) {
    std::string name = lower_case(trim(*wanted));
    if (std::ranges::count(builders, name) > 0) return name;
    return fail(code::INVALID, "the builder ", in_quotes(*wanted),
                " should be docker, podman or buildah");
  }
  std::string broken;
  for (const char* name : builders) {
    // Docker's fails unless its engine answers.
    const result<int> status = os::run_program({name, "version"}, {.errors = os::nowhere});
    if (status == 0) return name;
    if (status) broken += concat("; '", name, " version' fails");
  }
  return fail(code::UNSUPPORTED, "building needs a working docker, podman or buildah", broken);
}

result<std::string> find_dockerfile(const build_order& order) {
  SPACE_TRY(os::open_at(AT_FDCWD, order.folder, O_PATH | O_DIRECTORY));
  if (order.file) {
    SPACE_TRY(os::open_at(AT_FDCWD, *order.file, O_PATH));
    return *order.file;
  }
  for (const char* name : {"Dockerfile", "dockerfile", "Containerfile"}) {
    std::string path = concat(order.folder, '/', name);
    if (os::exists(AT_FDCWD, path)) return path;
  }
  return fail(code::NOT_FOUND, in_quotes(order.folder), " has no Dockerfile; --file names one");
}

/// So that no builder takes it for an option or a URL.
std::string plain_path(const std::string& path) {
  return path.starts_with('/') ? path : "./" + path;
}

result<> run_builder(const word_list& words, int output) {
  const int status = SPACE_TRY(os::run_program(words, {.output = output}));
  if (status == 0) return {};
  return fail(code::INVALID, '\'', words[0], ' ', words[1], "' ended with status ", status);
}

/// Returns the image's id, which unlike a tag no other build can take.
result<std::string> build_image(const std::string& builder, const build_order& order,
                                const std::string& dockerfile, const std::string& id_file) {
  word_list words{builder, "build", "--file=" + plain_path(dockerfile), "--iidfile=" + id_file};
  // In their own format they would ignore SHELL, and Buildah would keep no cache.
  if (builder != "docker") words.insert(words.end(), {"--format=docker", "--layers"});
  if (order.target) words.push_back("--target=" + *order.target);
  for (const std::string& argument : order.arguments) words.push_back("--build-arg=" + argument);
  words.insert(words.end(), order.more_options.begin(), order.more_options.end());
  words.push_back(plain_path(order.folder));
  SPACE_TRY(run_builder(words, STDERR_FILENO));

  std::string id(trim(os::read_file(AT_FDCWD, id_file).value_or("")));
  if (id.starts_with(digest_prefix)) id.erase(0, digest_prefix.size());
  if (!is_hex(id)) return fail(code::NOT_FOUND, builder, " has kept no image of the build");
  return id;
}

}  // namespace

result<layer_feed> build(const build_order& order) {
  const std::string dockerfile = SPACE_TRY(find_dockerfile(order));
  const std::string builder = SPACE_TRY(choose_builder(order.builder));
  os::unique_fd saved = SPACE_TRY(unnamed_file());

  std::string folder = scratch_folder() + "/space-build-XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) return os::fail_errno("create ", folder);
  const result<std::string> built = build_image(builder, order, dockerfile, folder + "/id");
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
  const std::string id = SPACE_TRY(built);

  const word_list save =
      builder == "buildah" ? word_list{builder, "push", "--quiet", id, "docker-archive:/dev/stdout"}
                           : word_list{builder, "save", id};
  SPACE_TRY(run_builder(save, saved.get()));
  const image_files files = SPACE_TRY(image_files::in_tar(std::move(saved)));
  return feed_image(SPACE_TRY(read_image(files)));
}

}  // namespace space::registry
