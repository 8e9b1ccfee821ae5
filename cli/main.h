#pragma once

namespace embank::cli {

// Runs the subcommand that the arguments name, and returns the exit status.
int Main(int argc, char** argv);

}  // namespace embank::cli
