// The linker puts this in the place of Marks::Begin, so that every write looks new.
#include "embank/limits.h"
#include "server/storage/marks.h"

embank::PartitionSet SeenNowhere(embank::Marks* marks, embank::WriteId id) asm(
    "__wrap__ZN6embank5Marks5BeginENS_7WriteIdE");

embank::PartitionSet SeenNowhere(embank::Marks* /*marks*/, embank::WriteId /*id*/) {
  return embank::PartitionSet(embank::kMaxPartitions);
}
