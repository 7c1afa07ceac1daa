// The part of this standard header that the DPU has. The first three also take pointers to MRAM.
#pragma once

#include <attributes.h>

#define memcpy __builtin_memcpy
#define memmove __builtin_memmove
#define memset __builtin_memset
int memcmp(const void *a, const void *b, size_t bytes);
size_t strlen(const char *text);
