/* Wipes what a thread keeps outside the heap: the stack that it has left, and its vector registers.
 *
 * Those hold the last text that was copied. A core file shows them, and a signal or the first call
 * of a library's function writes them to the stack.
 */
#include <alloca.h>

#include "wiping.h"

#if defined(__x86_64__)
#include <cpuid.h>

static int has_xsave;

__attribute__((constructor)) static void ask_the_processor(void) {
    unsigned a, b, c, d;
    has_xsave = __get_cpuid(1, &a, &b, &c, &d) && c & bit_OSXSAVE;
}

/* Not inlined: a caller expects every vector register to be lost in a call. */
static __attribute__((noinline)) void wipe_registers(void) {
    enum { SSE = 0x02, AVX = 0x04, AVX_512 = 0xE0, CONTROL_AT = 24 };
    /* A saved state whose header is zeros stands for empty registers. */
    _Alignas(64) char state[4096] = {0};
    __asm__ volatile("stmxcsr %0" : "=m"(*(char(*)[4])(state + CONTROL_AT)));
    if (has_xsave)
        __asm__ volatile("xrstor %0" : : "m"(state), "a"(SSE | AVX | AVX_512), "d"(0));
    else
        __asm__ volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
                         "pxor %xmm\\n, %xmm\\n\n.endr");
}
#elif defined(__aarch64__)
/* The low halves of v8 to v15 belong to the caller. A move to itself clears the rest of each. */
static __attribute__((noinline)) void wipe_registers(void) {
    __asm__ volatile(".irp n,0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
                     "movi v\\n\\().16b, #0\n.endr\n"
                     ".irp n,8,9,10,11,12,13,14,15\n"
                     "fmov d\\n, d\\n\n.endr");
}
#else
static void wipe_registers(void) {}
#endif

EXPORTED void panstream_wipe_thread(size_t stack_bytes) {
    wipe_registers();
    wipe(alloca(stack_bytes), stack_bytes);
}
