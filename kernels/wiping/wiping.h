/* What the parts of the wiping library share. It uses only old symbols of glibc, so that one wheel
 * fits every Linux that has it. */
#pragma once

#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

/* The compiler must assume that the assembly reads the zeros, so it cannot drop them. */
static inline void wipe(void *start, size_t size) {
    memset(start, 0, size);
    __asm__ volatile("" : : "r"(start) : "memory");
}
