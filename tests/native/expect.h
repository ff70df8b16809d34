/* For the test programs, in C or C++. */
#pragma once

#include <opbook/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                                 \
  do {                                                                                    \
    if (!(condition)) {                                                                   \
      printf("line %d: %s\nlast error: %s\n", __LINE__, #condition, opbook_last_error()); \
      exit(1);                                                                            \
    }                                                                                     \
  } while (0)
#define OK(call) EXPECT((call) == OPBOOK_OK)
#define FAILS(call, kind, text) EXPECT((call) == (kind) && strstr(opbook_last_error(), text))
