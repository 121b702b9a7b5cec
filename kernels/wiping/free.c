/* Overwrites every byte of a block before glibc takes it back. `panstream run` preloads this.
 *
 * glibc still does the allocating. Its own functions, C++'s `delete` and Rust's allocator all give
 * blocks back through the names below.
 */
#include <errno.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "wiping.h"

void *__libc_malloc(size_t size);
void *__libc_realloc(void *block, size_t size);
void __libc_free(void *block);

/* A mapping for each large block would be faulted in anew each time. */
__attribute__((constructor)) static void keep_blocks_on_the_heap(void) {
    mallopt(M_MMAP_MAX, 0);
}

static inline void give_back(void *block) {
    if (block) {
        wipe(block, malloc_usable_size(block));
        __libc_free(block);
    }
}

/* A block that grows is given room to spare, or growing by small steps would be quadratic. To tell
 * growing into that room from shrinking, the room's last word notes the size that was asked for.
 * The note is masked, so that other contents all but never pass for one. If they do, the end of
 * that block is wiped when it is freed, and no sooner. */
static inline size_t mask(const void *block) {
    return (uintptr_t)block * (size_t)0x9E3779B97F4A7C15;
}

static inline bool note_size(char *block, size_t usable, size_t size) {
    size_t note = size ^ mask(block);
    if (usable - size < sizeof note) return false;
    memcpy(block + usable - sizeof note, &note, sizeof note);
    return true;
}

static inline size_t noted_size(const char *block, size_t usable) {
    size_t note;
    memcpy(&note, block + usable - sizeof note, sizeof note);
    return note ^ mask(block);
}

/* Not glibc's `realloc`, which frees the old block unwiped whenever it moves one. */
static void *move(void *block, size_t usable, size_t size) {
    size_t ample = usable + usable / 4;
    char *moved = size < ample ? __libc_malloc(ample) : NULL;
    if (!moved && !(moved = __libc_malloc(size))) return NULL;
    memcpy(moved, block, size < usable ? size : usable);
    note_size(moved, malloc_usable_size(moved), size);
    give_back(block);
    return moved;
}

static void *resize(void *block, size_t size) {
    if (!block) return __libc_malloc(size);
    if (!size) {
        give_back(block);
        return NULL;
    }
    size_t usable = malloc_usable_size(block);
    if (size > usable) return move(block, usable, size);
    if (size >= noted_size(block, usable))
        return note_size(block, usable, size) ? block : move(block, usable, size);
    wipe((char *)block + size, usable - size);
    return __libc_realloc(block, size); /* which shrinks a block where it lies */
}

EXPORTED void free(void *block) {
    give_back(block);
}

EXPORTED void free_sized(void *block, size_t size) {
    give_back(block);
}

EXPORTED void free_aligned_sized(void *block, size_t alignment, size_t size) {
    give_back(block);
}

/* Programs from before glibc 2.26 may call it. */
EXPORTED void cfree(void *block) {
    give_back(block);
}

EXPORTED void *realloc(void *block, size_t size) {
    return resize(block, size);
}

EXPORTED void *reallocarray(void *block, size_t count, size_t each) {
    size_t size;
    if (!__builtin_mul_overflow(count, each, &size)) return resize(block, size);
    errno = ENOMEM;
    return NULL;
}
