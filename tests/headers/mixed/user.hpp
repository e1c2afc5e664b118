// What one file of a program offers to the others. It is built twice, with different -march flags.
#pragma once

#include <egg/train.hpp>
#include <string>

namespace mixed {

using weights = egg::packed_weights<egg::dynamic, egg::dynamic, egg::arch::scalar>;

/// Their names are the same under any flags, or the program would not link.
struct objects {
  egg::optimizer search;
  egg::rope_table angles;
  weights packed;
};

namespace plain {
objects make();
std::string use(egg::optimizer& search, const egg::rope_table& angles, const weights& packed);
std::string train();
}  // namespace plain

namespace wide {
objects make();
std::string use(egg::optimizer& search, const egg::rope_table& angles, const weights& packed);
std::string train();
}  // namespace wide

}  // namespace mixed
