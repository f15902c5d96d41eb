#pragma once

#include <Python.h>

#include <berth/berth.h>

#include <cxxabi.h>
#include <unistd.h>

#include <exception>

namespace berth::python {

/// This thread's last error, once for each failure. The failure of an out-of-memory callback becomes plain lack of
/// memory, and a C++ callback's exception is destroyed.
inline berth_error take_last_error() noexcept {
  berth_error error = *berth_last_error();
  if (error.callback_tag == BERTH_EXCEPTION_TAG) delete static_cast<std::exception_ptr*>(error.callback_data);
  if (error.status == BERTH_ERROR_CALLBACK) error.status = BERTH_ERROR_OUT_OF_MEMORY;
  return error;
}

/// Raises this thread's last berth error, and gives null.
PyObject* raise_last_error() noexcept;

/// Runs work that takes the interpreter's lock. Before 3.14, Python ends a daemon thread that asks for it during
/// shutdown, which C++ code above would take for an exception. So the thread waits for the process to end instead.
template <class Work>
void entering_python(Work work) noexcept {
  try {
    work();
  } catch (abi::__forced_unwind const&) {
    for (;;) pause();
  }
}

/// Runs a call of berth's without the interpreter's lock, as it may wait for a host function that needs that.
template <class Call>
auto unlocked(Call call) noexcept {
  struct released {
    PyThreadState* state = PyEval_SaveThread();
    ~released() {
      entering_python([this] { PyEval_RestoreThread(state); });
    }
  } const meanwhile;
  return call();
}

/// The reverse, for a call from berth.
template <class Work>
void locked(Work work) noexcept {
  entering_python([&work] {
    PyGILState_STATE const state = PyGILState_Ensure();
    work();
    PyGILState_Release(state);
  });
}

/// For the "O&" format: gives the berth_pool* that a (pinned, device) pair names.
int to_pool(PyObject* name, void* pool) noexcept;

// The parts of the module. Each gives false if it has raised.
bool add_pool_functions(PyObject* module) noexcept;
bool add_allocations(PyObject* module) noexcept;
bool start_recording_frames() noexcept;

}  // namespace berth::python
