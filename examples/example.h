/* What the examples share: stopping at an error, and printing the fallbacks that were taken. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <rdmashim/rdmashim.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check(rdmashim_status status) {
  if (status == RDMASHIM_OK) return;
  fprintf(stderr, "%s\n",
          status == RDMASHIM_EMPTY ? "nothing happened in time" : rdmashim_last_error()->text);
  exit(1);
}

static inline void print_fallbacks(rdmashim_device* device) {
  rdmashim_fallback taken[16];
  const size_t count = rdmashim_fallbacks_taken(device, taken, 16);
  if (count == 0) puts("fallbacks: none");
  for (size_t i = 0; i < count && i < 16; ++i) printf("fallback: %s, after %s\n", taken[i].id, taken[i].why);
}

#endif
