// From a file to words.
#pragma once

#include <functional>
#include <string>
#include <vector>

// Calls `visit` with each line of a text file, which may be gzipped, as UTF-8. The file is UTF-8,
// or UTF-16 with a byte-order mark. Any other line is read as Windows-1252; the result is the
// number of the first such line, or 0.
size_t ForEachLine(const std::string& path, const std::function<void(std::string&)>& visit);

// The words of `line`, in lower case. Scripts that are written without spaces, such as Chinese and
// Thai, are split with ICU's dictionaries.
std::vector<std::string> SplitWords(const std::string& line);
