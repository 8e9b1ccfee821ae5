#include <memory>
#include <utility>

#include <embank/client.h>

#include "client/connection/connection.h"
#include "client/files/save_job.h"
#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"

namespace embank {

using internal::SaveJob;

absl::Status Client::Save(const std::filesystem::path& directory,
                          const SaveOptions& options) const {
  return CatchExhaustion("the client", [&] {
    EMBANK_ASSIGN_OR_RETURN(const auto job, SaveJob::Begin(*connection_, directory, options,
                                                           SaveJob::Mode::kForeground));
    return job->Finish();
  });
}

Pending Client::SaveAsync(const std::filesystem::path& directory,
                          const SaveOptions& options) const {
  auto job = std::make_shared<std::unique_ptr<SaveJob>>();
  const absl::Status begun = CatchExhaustion("the client", [&] {
    EMBANK_ASSIGN_OR_RETURN(
        *job, SaveJob::Begin(*connection_, directory, options, SaveJob::Mode::kBackground));
    return absl::OkStatus();
  });
  return connection_->StartSave([job, begun] {
    EMBANK_RETURN_IF_ERROR(begun);
    const std::unique_ptr<SaveJob> own = std::move(*job);  // It must be gone when the call ends.
    return CatchExhaustion("the client", [&] { return own->Finish(); });
  });
}

}  // namespace embank
