/* Reads plain numbers, and the usual spellings of ISO 8601. Python reads all others. */
#include <stdlib.h>

#include "spans.h"

enum { UNREAD, NUMBER, MOMENT };

#define LONGEST_DECIMAL 31

/* Eight digits at once, or -1. */
static inline int64_t eight_digits(Place at) {
    const uint64_t ones = 0x0101010101010101;
    uint64_t word;
    memcpy(&word, at, 8);
    word ^= ones * '0';
    if ((word | (word + ones * 6)) & ones * 0xF0) return -1;
    word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF;
    word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF;
    return (word * 10000 + (word >> 32)) & 0xFFFFFFFF;
}

/* Digits, and perhaps a point with more of them. The result is the nearest double. */
static inline bool number(Place at, int size, double *value) {
    uint64_t whole = 0;
    int place = 0;
    if (size >= 8 && eight_digits(at) >= 0) whole = eight_digits(at), place = 8;
    for (; place < size && is_digit(at[place]); place++) whole = 10 * whole + (at[place] - '0');
    *value = (double)whole;
    if (place == size) return size > 0 && size < 20;
    if (!place || at[place] != '.' || size > LONGEST_DECIMAL) return false;
    while (++place < size)
        if (!is_digit(at[place])) return false;
    char text[LONGEST_DECIMAL + 1] = {0}, *end;
    *value = strtod(memcpy(text, at, size), &end);
    return end == text + size; /* not so in a locale with a decimal comma */
}

/* Two digits. Anything else gives a number too large for any part of a time. */
static inline int pair(Place at) {
    return is_digit(at[0]) && is_digit(at[1]) ? 10 * (at[0] - '0') + at[1] - '0' : 10000;
}

/* Since 1970, or -1. */
static inline int days(Place at) {
    static const int before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    int year = 100 * pair(at) + pair(at + 2), month = pair(at + 5), day = pair(at + 8);
    if (at[4] != '-' || at[7] != '-' || year < 1970 || year > 2099 || month < 1 || month > 12)
        return -1;
    bool leap = year % 4 == 0;
    if (day < 1 || day > before[month] - before[month - 1] + (leap && month == 2)) return -1;
    return 365 * (year - 1970) + (year - 1969) / 4 + before[month - 1] + (leap && month > 2) + day - 1;
}

/* What follows the clock: Z, +01, +0100, +01:00, or nothing. */
static inline bool zone(Place at, int size, bool in_utc, int *ahead_minutes) {
    *ahead_minutes = 0;
    if (size < 2) return size ? *at == 'Z' : in_utc;
    if ((*at != '+' && *at != '-') || (size != 3 && size != 5 && (size != 6 || at[3] != ':')))
        return false;
    int hours = pair(at + 1), minutes = size > 3 ? pair(at + size - 2) : 0;
    *ahead_minutes = (*at == '-' ? -1 : 1) * (60 * hours + minutes);
    return hours < 24 && minutes < 60;
}

static inline bool moment(Place at, int size, bool in_utc, double *time_ms) {
    int day = size == 10 || size >= 19 ? days(at) : -1, place = 19, milliseconds = 0, ahead;
    *time_ms = day * 86400000.0;
    if (day < 0 || size == 10) return day >= 0 && in_utc;
    int hour = pair(at + 11), minute = pair(at + 14), second = pair(at + 17);
    if ((at[10] != 'T' && at[10] != ' ') || at[13] != ':' || at[16] != ':') return false;
    if (size > 20 && at[19] == '.') {
        static const int worth[] = {100, 10, 1};
        for (place = 20; place < size && is_digit(at[place]); place++)
            if (place < 23) milliseconds += worth[place - 20] * (at[place] - '0');
    }
    if (place == 20 || hour > 23 || minute > 59 || second > 59) return false;
    if (!zone(at + place, size - place, in_utc, &ahead)) return false;
    *time_ms += ((60 * hour + minute - ahead) * 60 + second) * 1000 + milliseconds;
    return true;
}

WORKER void read_all(Place data, const Span *spans, Py_ssize_t count, bool in_utc, double *values,
                     uint8_t *forms) {
    for (Py_ssize_t row = 0; row < count; row++) {
        fetch_ahead(data, spans, row, count);
        Span span = spans[row];
        Place at = data + span.start;
        if (span.kind == TEXT && span.size > 4 && at[4] == '-')
            forms[row] = moment(at, span.size, in_utc, values + row) ? MOMENT : UNREAD;
        else
            forms[row] = span.kind >= TEXT && number(at, span.size, values + row) ? NUMBER : UNREAD;
        if (forms[row] == UNREAD) values[row] = 0;
    }
}

PyObject *read_times(PyObject *module, PyObject *arguments) {
    BUFFER(data); BUFFER(spans); BUFFER(values); BUFFER(forms);
    int in_utc;
    if (!PyArg_ParseTuple(arguments, "y*y*pw*w*", &data, &spans, &in_utc, &values, &forms))
        return NULL;
    Py_ssize_t count = COUNT(spans, Span);
    if (!spans_fit(&data, &spans) || COUNT(values, double) != count || forms.len != count)
        return misfit();
    RUN(read_all(data.buf, spans.buf, count, in_utc, values.buf, forms.buf));
    Py_RETURN_NONE;
}
