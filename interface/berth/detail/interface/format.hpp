#pragma once

// Defines __cpp_lib_format and includes <format> where the standard library and the dialect have it.

#include <version>

#ifdef __cpp_lib_format
#include <format>
#endif
