/* The check as a C99 program makes it. */
#include <rdmashim/rdmashim.h>

int outcome_from_c(const char* path, const char* list) {
  const rdmashim_requirements needs = {.require = list};
  rdmashim_assessment* answer = NULL;
  const int outcome =
      rdmashim_check_report(path, NULL, &needs, &answer) == RDMASHIM_OK ? (int)answer->outcome : -1;
  rdmashim_free_assessment(answer);
  return outcome;
}
