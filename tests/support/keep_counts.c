// Linked into the product when lines are counted. GCC writes the counts only in exit(), which a probe's child
// and `rdmashim run` never call.
#include <unistd.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the names are the linker's and GCC's.
void __gcov_dump(void);
void __real__exit(int status);
int __real_execvp(const char* file, char* const argv[]);

void __wrap__exit(int status) {
  __gcov_dump();
  __real__exit(status);
}

int __wrap_execvp(const char* file, char* const argv[]) {
  __gcov_dump();
  return __real_execvp(file, argv);
}
// NOLINTEND(bugprone-reserved-identifier)
