#include "pipeline.cpp"  // NOLINT(bugprone-suspicious-include)
