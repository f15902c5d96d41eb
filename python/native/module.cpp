// berth._native, on Python's stable interface, so that one wheel serves every version. _native.pyi describes it.

#include "calls.hpp"

#include <string>

namespace berth::python {
namespace {

PyObject* out_of_memory_error = nullptr;

}  // namespace

PyObject* raise_last_error() noexcept {
  berth_error const error = take_last_error();
  PyObject* const message = PyUnicode_DecodeFSDefault(error.message);
  if (message == nullptr) return nullptr;
  if (error.status == BERTH_ERROR_SYSTEM) {
    PyObject* const arguments = Py_BuildValue("iO", error.code, message);
    if (arguments != nullptr) PyErr_SetObject(PyExc_OSError, arguments);
    Py_XDECREF(arguments);
  } else {
    PyErr_SetObject(error.status == BERTH_ERROR_OUT_OF_MEMORY      ? out_of_memory_error
                    : error.status == BERTH_ERROR_INVALID_ARGUMENT ? PyExc_ValueError
                                                                   : PyExc_RuntimeError,
                    message);
  }
  Py_DECREF(message);
  return nullptr;
}

int to_pool(PyObject* name, void* pool) noexcept {
  int is_pinned = 0;
  int device = 0;
  if (PyArg_ParseTuple(name, "pi", &is_pinned, &device) == 0) return 0;
  berth_pool* const found = berth_pool_default(is_pinned != 0 ? BERTH_KIND_CUDA_HOST : BERTH_KIND_CUDA, device);
  if (found == nullptr) raise_last_error();
  *static_cast<berth_pool**>(pool) = found;
  return found != nullptr ? 1 : 0;
}

}  // namespace berth::python

PyMODINIT_FUNC PyInit__native() {  // NOLINT(bugprone-reserved-identifier): Python gives it its name.
  using namespace berth::python;
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "berth._native", nullptr, -1, {}, {}, {}, {}, {}};
  PyObject* const module = PyModule_Create(&definition);
  out_of_memory_error = PyErr_NewExceptionWithDoc("berth.OutOfMemoryError", "An allocation could not be served.",
                                                  PyExc_MemoryError, nullptr);
  std::string const version = std::to_string(BERTH_VERSION_MAJOR) + '.' + std::to_string(BERTH_VERSION_MINOR) +
                              '.' + std::to_string(BERTH_VERSION_PATCH);
  if (module != nullptr && PyModule_AddObjectRef(module, "OutOfMemoryError", out_of_memory_error) == 0 &&
      PyModule_AddStringConstant(module, "VERSION", version.c_str()) == 0 && add_pool_functions(module) &&
      add_allocations(module) && start_recording_frames()) {
    return module;
  }
  Py_XDECREF(module);
  return nullptr;
}
