// Definitions of the symbols that newer compilers reference and GCC 12's libstdc++ lacks, so that libberth.so
// loads beside it. Linking libstdc++ statically would instead bypass a program's own operator new.

#include <cxxabi.h>

#include <exception>
#include <string>

#ifdef _GLIBCXX_RELEASE

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" [[gnu::weak]] void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}
// NOLINTEND(bugprone-reserved-identifier)

template class std::basic_string<char>;

#endif
