# For FetchContent and add_subdirectory. Meson builds and installs everything else.
cmake_minimum_required(VERSION 4.4)
file(STRINGS interface/berth/version.h version REGEX "VERSION_(MAJOR|MINOR|PATCH) [0-9]+$")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
project(berth VERSION ${version} LANGUAGES CXX)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  message(FATAL_ERROR "libberth is C++23 and needs GCC 13 or later, but CMAKE_CXX_COMPILER is GCC ${CMAKE_CXX_COMPILER_VERSION}.")
endif()

include(GNUInstallDirs)
include(packaging/cmake/berth-targets.cmake)
berth_find_toolkit()

file(STRINGS sources.txt sources)
file(STRINGS layers.txt layers)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS sources.txt layers.txt)
foreach(layer ${layers})
  if(IS_DIRECTORY "${PROJECT_SOURCE_DIR}/${layer}/berth")
    list(APPEND header_layers "${PROJECT_SOURCE_DIR}/${layer}")
  endif()
endforeach()

add_library(berth_library SHARED ${sources})
set_target_properties(berth_library PROPERTIES OUTPUT_NAME berth VERSION ${version} SOVERSION ${PROJECT_VERSION_MAJOR}
                                               CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
                                               CXX_SCAN_FOR_MODULES OFF UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 22)
target_compile_features(berth_library PRIVATE cxx_std_23)
target_include_directories(berth_library PRIVATE . ${header_layers})
target_include_directories(berth_library SYSTEM PRIVATE "${BERTH_CUDA_INCLUDE}")
# A program's own debug build would otherwise make every allocation several times as slow.
target_compile_options(berth_library PRIVATE -O2 -DNDEBUG)
# A unity file exceeds GCC's default budget for inlining, and the fast paths would then make calls.
target_compile_options(berth_library PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=large-unit-insns=200000>)
target_link_libraries(berth_library PRIVATE ${CMAKE_DL_LIBS} pthread)
find_library(BERTH_LIBBACKTRACE backtrace HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
if(BERTH_LIBBACKTRACE AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  target_compile_definitions(berth_library PRIVATE BERTH_WITH_LIBBACKTRACE)
  target_link_libraries(berth_library PRIVATE "${BERTH_LIBBACKTRACE}")
endif()
target_link_options(berth_library PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/interface/exports.map" LINKER:-z,nodelete)

# A program that is installed needs the library, but not the headers.
install(TARGETS berth_library LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} NAMELINK_SKIP)
berth_add_targets(berth_library "${CMAKE_INSTALL_FULL_LIBDIR}" "${header_layers}" "${PROJECT_SOURCE_DIR}/legacy")
