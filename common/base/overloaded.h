#pragma once

namespace embank {

// A visitor for std::visit made of lambdas. A missing alternative fails to compile.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace embank
