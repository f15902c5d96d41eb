#include "members.cpp"  // NOLINT(bugprone-suspicious-include)
