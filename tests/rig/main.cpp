// Runs doctest, and reports each test case to Meson in the Test Anything Protocol.

#define DOCTEST_CONFIG_IMPLEMENT
#include "rig.hpp"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <iostream>

namespace {

std::string current_test;
bool is_isolated_child = false;

class tap_listener final : public doctest::IReporter {
 public:
  explicit tap_listener(doctest::ContextOptions const& options) : is_filtered_(options.no_skipped_summary) {}

  void test_case_start(doctest::TestCaseData const& test) override { current_test = test.m_name; }

  void test_case_end(doctest::CurrentTestCaseStats const& result) override {
    // Whatever a test asserts, it must not have raced.
    auto faults = rig::take_faults();
    bool const needs_assertion = !rig::in_child() || is_isolated_child;
    if (needs_assertion && result.numAssertsCurrentTest == 0)
      faults.emplace_back("no assertion ran: report a skip instead");
    for (std::string const& each : faults) std::cerr << current_test << ": " << each << '\n';
    has_faults = has_faults || !faults.empty();
    report(result.testCaseSuccess && faults.empty() ? "ok" : "not ok", current_test);
  }

  void test_case_skipped(doctest::TestCaseData const& test) override {
    if (test.m_skip && !is_filtered_) report("ok", std::string{test.m_name} + " # SKIP not on this machine");
  }

  void test_run_end(doctest::TestRunStats const& /*totals*/) override {
    if (!rig::in_child()) std::cout << "1.." << count_ << '\n';
  }

  void report_query(doctest::QueryData const& /*query*/) override {}
  void test_run_start() override {}
  void test_case_reenter(doctest::TestCaseData const& /*test*/) override {}
  void test_case_exception(doctest::TestCaseException const& /*thrown*/) override {}
  void subcase_start(doctest::SubcaseSignature const& /*subcase*/) override {}
  void subcase_end() override {}
  void log_assert(doctest::AssertData const& /*assertion*/) override {}
  void log_message(doctest::MessageData const& /*message*/) override {}

  static inline bool has_faults = false;

 private:
  void report(char const* verdict, std::string const& name) {
    if (!rig::in_child()) std::cout << verdict << ' ' << ++count_ << " - " << name << '\n' << std::flush;
  }

  bool is_filtered_;
  int count_ = 0;
};

REGISTER_LISTENER("tap", 1, tap_listener);

std::string make_folder() {
  std::string pattern = std::filesystem::temp_directory_path() / "berth-XXXXXX";
  REQUIRE(mkdtemp(pattern.data()) != nullptr);
  return pattern;
}

}  // namespace

bool rig::under_address_sanitizer() { return dlsym(RTLD_DEFAULT, "__asan_poison_memory_region") != nullptr; }

bool rig::under_compute_sanitizer() { return std::getenv("NVTX_INJECTION64_PATH") != nullptr; }

bool rig::eventually(std::function<bool()> const& holds) {
  for (int tries = 0; tries < 1000; ++tries) {
    if (holds()) return true;
    usleep(10'000);
  }
  return false;
}

bool rig::in_child() { return std::getenv("RIG_CHILD") != nullptr; }

rig::outcome rig::run(std::string const& command) {
  // NOLINTNEXTLINE(bugprone-command-processor): the text is the test's own.
  std::FILE* pipe = popen(("exec " + command + " 2>&1").c_str(), "r");
  REQUIRE(pipe != nullptr);
  outcome result;
  for (int each = 0; (each = std::fgetc(pipe)) != EOF;) result.output += static_cast<char>(each);
  int const status = pclose(pipe);
  result.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return result;
}

rig::outcome rig::run_in_child(std::string const& prefix) { return run(child_command(prefix)); }

std::string rig::child_command(std::string const& prefix) {
  std::string pattern = current_test;
  for (char& each : pattern) each = each == ',' || each == '\'' ? '?' : each;
  std::string const program = std::filesystem::read_symlink("/proc/self/exe");
  return "env RIG_CHILD=1 " + prefix + " '" + program + "' --minimal '--test-case=" + pattern + "'";
}

bool rig::is_isolated(std::string const& prefix) {
  is_isolated_child = in_child();
  if (is_isolated_child) return true;
  outcome const result = run_in_child(prefix);
  CHECK_MESSAGE(result.status == 0, prefix, " ", result.output);
  return false;
}

int rig::status_of_forked(std::function<int()> const& work) {
  pid_t const child = fork();
  if (child == 0) {
    alarm(20);
    _exit(work());
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

rig::scratch_folder::scratch_folder() : path(make_folder()) {}

rig::scratch_folder::~scratch_folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

int main(int count, char** arguments) {
  doctest::Context context{count, arguments};
  context.setCout(&std::cerr);
  int const status = context.run();
  if (rig::in_child() && current_test.empty()) return 99;  // Its test case was not found.
  return status != 0 || tap_listener::has_faults ? 1 : 0;
}
