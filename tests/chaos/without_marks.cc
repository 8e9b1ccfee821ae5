// The linker puts this in the place of Marks::Find, so that every write looks new.
#include "server/storage/marks.h"

const embank::WriterMarks* FindNoMarks(const embank::Marks* marks,
                                       uint64_t writer) asm("__wrap__ZNK6embank5Marks4FindEm");

const embank::WriterMarks* FindNoMarks(const embank::Marks* /*marks*/, uint64_t /*writer*/) {
  return nullptr;
}
