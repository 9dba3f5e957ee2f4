#include <algorithm>

#include "runtime/archive/decompress.hpp"
#include "runtime/client/copy_transfer.hpp"
#include "runtime/client/digest.hpp"
#include "runtime/client/session_file.hpp"
#include "runtime/client/session_file_format.hpp"

namespace space {
namespace {

/// From the files, not from what the settings claim, so that no export can pose as another's
/// template.
std::string derived_name(const image_layer& base) {
  constexpr size_t digits = 32;
  const std::string& diff_id = base.description.diff_id();
  return "imported-" + diff_id.substr(diff_id.find(':') + 1, digits);
}

/// The node puts a template's defaults beneath those that are asked for, and the settings already
/// hold both.
pb::Defaults defaults_over(const pb::Defaults& base, pb::Defaults wanted) {
  const auto [unmatched, own] = std::ranges::mismatch(base.env(), *wanted.mutable_env());
  if (unmatched == base.env().end()) wanted.mutable_env()->erase(wanted.env().begin(), own);
  if (wanted.workdir() == base.workdir()) wanted.clear_workdir();
  return wanted;
}

pb::CreateSession creation_of(const pb::Session& settings, const pb::Template& base,
                              const std::string& name) {
  pb::CreateSession request;
  request.set_name(name);
  request.set_template_name(base.digest());
  *request.mutable_limits() = settings.limits();
  if (settings.auto_memory()) request.mutable_limits()->clear_memory_bytes();
  *request.mutable_defaults() = defaults_over(base.defaults(), settings.defaults());
  *request.mutable_labels() = settings.labels();
  request.set_lifetime(pb::UNTIL_KEPT);
  return request;
}

/// Passes all of `input` to `output`, and then fails unless it had that digest.
result<> pump_verified(const archive::source& input, const archive::sink& output,
                       const std::string& stated) {
  digester hash;
  SPACE_TRY(archive::pump(input, [&](std::string_view block) {
    hash.add(block);
    return output(block);
  }));
  if (hash.finish() == stated) return {};
  return fail(code::INVALID, "it is damaged: a layer does not match its digest ",
              printable(stated));
}

class importer {
 public:
  importer(client& node, session_image contents, const progress& on_progress)
      : node_(node), contents_(std::move(contents)), on_progress_(on_progress) {}

  result<pb::Session> run(const std::string& name, const std::string& backend) {
    std::optional<pb::Template> base = SPACE_TRY(find_template());
    total_bytes_ = 2 * contents_.changes.file.size + (base ? 1 : 2) * contents_.base.file.size;
    for (const image_layer* layer : {&contents_.base, &contents_.changes}) {
      const auto discard = [](std::string_view) { return result<>(); };
      SPACE_TRY(pump_verified(SPACE_TRY(read(*layer)), discard, layer->description.digest()));
    }
    if (!base) base = SPACE_TRY(add_template());

    const held_signals held;
    pb::CreateSession creation = creation_of(contents_.settings, *base, name);
    creation.set_backend(backend);
    auto created = node_.create(creation);
    // Elsewhere every session has a disk limit, which few Docker engines can enforce.
    if (!created && created.error().code == code::UNSUPPORTED &&
        contents_.settings.backend() != "docker") {
      creation.mutable_limits()->clear_disk_bytes();
      created = node_.create(creation);
    }
    pb::Session session = SPACE_TRY(std::move(created));
    const result<> filled = fill(session, held);
    if (filled) return session;
    // If this fails too, the session's lifetime ends it.
    std::ignore = node_.remove(session.id());
    return failure(filled.error());
  }

 private:
  result<archive::source> read(const image_layer& layer) {
    return archive::observe(SPACE_TRY(layer.file.read()), [this](std::string_view block) {
      if (on_progress_) on_progress_(done_bytes_ += block.size(), total_bytes_);
      return result<>();
    });
  }

  result<std::optional<pb::Template>> find_template() {
    const pb::TemplateList known = SPACE_TRY(node_.templates());
    std::optional<pb::Template> imported_earlier;
    for (const pb::Template& candidate : known.templates()) {
      if (candidate.digest() == contents_.settings.template_digest()) return candidate;
      if (candidate.name() == derived_name(contents_.base)) imported_earlier = candidate;
    }
    return imported_earlier;
  }

  result<pb::Template> add_template() {
    layer_feed feed = feed_tree(0, [this](const archive::sink& output) -> result<> {
      return archive::pump(SPACE_TRY(read(contents_.base)), output);
    });
    feed.request.set_name(derived_name(contents_.base));
    pb::Layer& layer = *feed.request.mutable_layers(0);
    layer = contents_.base.description;
    layer.set_whiteouts(false);  // Nothing lies beneath it, so a `.wh.` name is a file's own.
    return send_template(node_, feed, {});
  }

  result<> fill(pb::Session& session, const held_signals& held) {
    SPACE_TRY(apply_changes(session.id(), held));
    pb::TakeSnapshot start;
    start.set_session(session.id());
    start.set_kind(pb::Snapshot::START);
    session.set_start_snapshot(SPACE_TRY(node_.snapshot(start)).id());
    SPACE_TRY(held.check());
    session.set_lifetime(pb::UNTIL_REMOVED);
    return node_.keep(session.id());
  }

  result<> apply_changes(const std::string& session, const held_signals& held) {
    const archive::source plain =
        SPACE_TRY(archive::decompress(SPACE_TRY(read(contents_.changes))));
    // The session's own user and working directory may exist only in the layer.
    pb::Defaults as_root;
    as_root.set_user("0:0");
    as_root.set_workdir("/");
    transfer upload =
        SPACE_TRY(transfer::start(node_, session, pb::Transfer::UPLOAD, {"layer"}, as_root));
    const auto send = [&](std::string_view data) -> result<> {
      SPACE_TRY(held.check());
      return upload.write(data);
    };
    return upload.finish_upload(
        pump_verified(plain, send, contents_.changes.description.diff_id()));
  }

  client& node_;
  session_image contents_;
  const progress& on_progress_;
  uint64_t done_bytes_ = 0;
  uint64_t total_bytes_ = 0;
};

}  // namespace

result<pb::Session> import_session(client& node, const std::string& file, const std::string& name,
                                   const std::string& backend, const progress& on_progress) {
  auto session = read_session_image(file).and_then([&](session_image contents) {
    return importer(node, std::move(contents), on_progress).run(name, backend);
  });
  if (!session) return within(session.error(), "import ", in_quotes(file));
  return session;
}

}  // namespace space
