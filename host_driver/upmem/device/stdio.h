// The host reads what a launch has printed with dpu_log_read.
#pragma once

#include <attributes.h>

int printf(const char *format, ...) __attribute__((format(printf, 1, 2)));
__inlined int puts(const char *text) { return printf("%s\n", text); }
__inlined int putchar(int c) { return printf("%c", c), c; }

// The log's size is fixed: a 16th of MRAM, and at most 1 MiB.
#define STDOUT_BUFFER_INIT(bytes) _Static_assert((bytes) > 0, "the log needs a size")
