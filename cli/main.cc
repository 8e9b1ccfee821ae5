#include "cli/main.h"

int main(int argc, char** argv) { return embank::cli::Main(argc, argv); }
