/* JSON's scalars. Each function gives the place after what it read, or NULL. */
#pragma once

#include "spans.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define LONGEST_NUMBER 40

enum { ESCAPED = 1, NOT_ASCII = 2 };

static inline uint8_t peek(Place at, Place end) { return at < end ? *at : 0; }

static inline Place blanks(Place at, Place end) {
    while (at < end && *at <= ' ' && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) at++;
    return at;
}

static inline Place escape(Place at, Place end) {
    uint8_t letter = peek(at, end);
    switch (letter) {
    case '"': case '\\': case '/': case 'b': case 'f': case 'n': case 'r': case 't': return at + 1;
    }
    if (letter != 'u') return NULL;
    if (end - at < 5) return NULL;
    for (int digit = 1; digit < 5; digit++)
        if (!is_digit(at[digit]) && (uint8_t)((at[digit] | 0x20) - 'a') > 5) return NULL;
    return at + 5;
}

/* `at` is past the opening quotation mark. It may look at, but never takes, bytes up to `data_end`. */
static inline __attribute__((always_inline)) Place string(Place at, Place end, Place data_end,
                                                          int *traits) {
    for (*traits = 0;;) {
#ifdef __SSE2__
        while (at < end && data_end - at >= 16) {
            __m128i bytes = _mm_loadu_si128((const __m128i *)at);
            __m128i marks = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')),
                                         _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
            /* The comparison is signed, so it also finds the bytes above ASCII. */
            int stops = _mm_movemask_epi8(_mm_or_si128(marks, _mm_cmplt_epi8(bytes, _mm_set1_epi8(' '))));
            if (stops) {
                at += __builtin_ctz(stops);
                break;
            }
            at += 16;
        }
#endif
        if (at >= end) return NULL;
        uint8_t byte = *at++;
        if (byte == '"') return at;
        if (byte < ' ' || (byte == '\\' && !(at = escape(at, end)))) return NULL;
        *traits |= byte == '\\' ? ESCAPED : byte >= 0x80 ? NOT_ASCII : 0;
    }
}

static bool is_utf8(Place at, Place end) {
    while (at < end) {
        uint8_t lead = *at++;
        if (lead < 0x80) continue;
        int more = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
        if (lead < 0xC2 || lead > 0xF4 || end - at < more) return false;
        if (*at < (lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80)) return false;
        if (*at > (lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF)) return false;
        while (more--)
            if ((*at++ & 0xC0) != 0x80) return false;
    }
    return true;
}

static inline Place digits(Place at, Place end) {
    Place first = at;
#ifdef __SSE2__
    if (end - at >= 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)at);
        __m128i below = _mm_cmplt_epi8(bytes, _mm_set1_epi8('0'));
        __m128i above = _mm_cmpgt_epi8(bytes, _mm_set1_epi8('9'));
        at += __builtin_ctz(_mm_movemask_epi8(_mm_or_si128(below, above)) | 1 << 16);
    }
#endif
    while (at < end && is_digit(*at)) at++;
    return at > first ? at : NULL;
}

static inline __attribute__((always_inline)) Place number(Place at, Place end, int *kind) {
    Place first = at;
    at += peek(at, end) == '-';
    *kind = at > first && peek(at, end) == '0' ? JSON : INTEGER; /* -0 is spelled 0 */
    at = peek(at, end) == '0' ? at + 1 : digits(at, end);
    if (at && peek(at, end) == '.') at = digits(at + 1, end), *kind = JSON;
    if (at && (peek(at, end) | 0x20) == 'e') {
        uint8_t sign = peek(++at, end);
        at = digits(at + (sign == '+' || sign == '-'), end), *kind = JSON;
    }
    return at && at - first <= LONGEST_NUMBER ? at : NULL;
}

static inline Place word(Place at, Place end, const char *spelling, int size) {
    return end - at >= size && !memcmp(at, spelling, size) ? at + size : NULL;
}
