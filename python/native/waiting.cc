#include "python/native/waiting.h"

#include <unistd.h>

#include <exception>
#include <optional>

#include <embank/client.h>

#include "python/native/bindings.h"

namespace embank::python {
namespace {

// Before 3.14, Python ends a daemon thread that asks for the GIL at exit by unwinding its stack,
// which would run Python's destructors without the GIL. The thread is parked instead.
void TakeGil(PyThreadState* state) noexcept {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    while (true) pause();
  }
}

void RunReleased(PyThreadState*& state, absl::FunctionRef<void()> work) {
  std::exception_ptr thrown;
  state = PyEval_SaveThread();
  try {
    work();
  } catch (const std::exception&) {
    thrown = std::current_exception();
  }
  TakeGil(state);
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace

void WithoutGil(absl::FunctionRef<void()> work) {
  PyThreadState* state = nullptr;
  RunReleased(state, work);
}

absl::Status WithGil(absl::FunctionRef<absl::Status()> work) {
  try {
    const PyGILState_STATE state = PyGILState_Ensure();
    absl::Status status;
    try {
      status = work();
    } catch (const std::exception& error) {
      status = absl::InternalError(error.what());
    }
    PyGILState_Release(state);
    return status;
  } catch (...) {  // Python is ending the thread, as in TakeGil.
    while (true) pause();
  }
}

void Call(absl::FunctionRef<absl::Status()> call, const std::function<void()>& tick) {
  PyThreadState* state = nullptr;
  std::optional<nb::python_error> interruption;
  const InterruptScope scope([&] {
    TakeGil(state);
    try {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (tick) tick();
    } catch (nb::python_error& error) {
      interruption.emplace(std::move(error));
    }
    state = PyEval_SaveThread();
    return interruption.has_value();
  });
  absl::Status status;
  RunReleased(state, [&] { status = call(); });
  if (status.ok() && !interruption) return;

  const nb::module_ errors = nb::module_::import_("embank._errors");
  const nb::bytes message(status.message().data(), status.message().size());
  if (interruption) {
    errors.attr("note_interruption")(interruption->value(), message, MaybeApplied(status));
    interruption->restore();
  } else {
    const nb::object error = errors.attr("from_status")(
        status.raw_code(), message, MaybeApplied(status), FileErrorNumber(status));
    PyErr_SetObject(error.type().ptr(), error.ptr());
  }
  throw nb::python_error();
}

}  // namespace embank::python
