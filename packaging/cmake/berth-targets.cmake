# Sets BERTH_CUDA_INCLUDE. An argument is one more place to look. FindCUDAToolkit would demand nvcc, which host code
# does not need.
function(berth_find_toolkit)
  find_program(BERTH_NVCC nvcc)
  set(roots ${CUDAToolkit_ROOT} $ENV{CUDAToolkit_ROOT})
  foreach(compiler "${CMAKE_CUDA_COMPILER}" "${BERTH_NVCC}")
    if(EXISTS "${compiler}")
      get_filename_component(root "${compiler}/../.." ABSOLUTE)
      list(APPEND roots "${root}")
    endif()
  endforeach()
  list(APPEND roots $ENV{CUDA_PATH} $ENV{CUDA_HOME} ${ARGN} /usr/local/cuda /opt/cuda)
  find_path(BERTH_CUDA_INCLUDE cuda_runtime_api.h HINTS ${roots}
            PATH_SUFFIXES targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include targets/sbsa-linux/include include)
  find_library(BERTH_CUDA_STATIC_RUNTIME cudart_static HINTS "${BERTH_CUDA_INCLUDE}/.." PATH_SUFFIXES lib64 lib)
  find_library(BERTH_CUDA_SHARED_RUNTIME cudart HINTS "${BERTH_CUDA_INCLUDE}/.." PATH_SUFFIXES lib64 lib)
  if(NOT BERTH_CUDA_INCLUDE OR NOT (BERTH_CUDA_STATIC_RUNTIME OR BERTH_CUDA_SHARED_RUNTIME))
    message(FATAL_ERROR "berth: no CUDA Toolkit was found. Name its folder in CUDAToolkit_ROOT.")
  endif()
endfunction()

# Defines berth::berth and berth::legacy over `library`, which an installed program finds in `installed_folder`.
function(berth_add_targets library installed_folder include_folders legacy_folder)
  if(EXISTS "${BERTH_CUDA_INCLUDE}/cccl")
    list(APPEND include_folders "${BERTH_CUDA_INCLUDE}/cccl")
  endif()

  # The CUDA runtime that each consumer has chosen: its own CUDA_RUNTIME_LIBRARY, or else the project's, or else static.
  set(own "$<TARGET_PROPERTY:CUDA_RUNTIME_LIBRARY>")
  set(choice "$<UPPER_CASE:$<IF:$<BOOL:${own}>,${own},${CMAKE_CUDA_RUNTIME_LIBRARY}>>")
  set(is_shared "$<STREQUAL:${choice},SHARED>")
  set(is_static "$<NOT:$<OR:${is_shared},$<STREQUAL:${choice},NONE>>>")
  foreach(form STATIC SHARED)
    string(TOLOWER ${form} lower)
    if(BERTH_CUDA_${form}_RUNTIME)
      list(APPEND runtime "$<${is_${lower}}:${BERTH_CUDA_${form}_RUNTIME}>")
    endif()
  endforeach()

  add_library(berth::berth INTERFACE IMPORTED GLOBAL)
  target_include_directories(berth::berth INTERFACE ${include_folders} "${BERTH_CUDA_INCLUDE}")
  target_compile_features(berth::berth INTERFACE cxx_std_17)
  target_link_libraries(berth::berth INTERFACE ${library} ${runtime} ${CMAKE_DL_LIBS} rt pthread)
  # CMake takes its own run path out of what it installs. This one stays.
  target_link_options(berth::berth INTERFACE "$<HOST_LINK:LINKER:-rpath,${installed_folder}>")

  add_library(berth::legacy INTERFACE IMPORTED GLOBAL)
  target_include_directories(berth::legacy INTERFACE "${legacy_folder}")
  target_compile_definitions(berth::legacy INTERFACE BERTH_LEGACY_POOL)
  target_link_libraries(berth::legacy INTERFACE berth::berth)
endfunction()
