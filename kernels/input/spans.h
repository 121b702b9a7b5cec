/* A column of values that still lie in the buffer they came in. See panstream/input/native/spans.py. */
#pragma once

#include "../common.h"

enum { ABSENT, BYTES, TEXT, INTEGER, JSON };

typedef struct {
    int64_t start;
    int32_t size;
    int32_t kind;
} Span;

typedef const uint8_t *Place;

static inline Span span_of(Place data, Place start, Place end, int kind) {
    return (Span){start - data, (int32_t)(end - start), kind};
}

static inline bool is_digit(uint8_t byte) { return (uint8_t)(byte - '0') < 10; }

/* A column's values lie far apart, so a loop over them asks for each some rows ahead. */
static inline void fetch_ahead(Place data, const Span *spans, Py_ssize_t row, Py_ssize_t count) {
    if (row + 12 < count) __builtin_prefetch(data + spans[row + 12].start);
}

/* Every function checks this before it follows a span. */
static inline bool spans_fit(const Py_buffer *data, const Py_buffer *buffer) {
    const Span *spans = buffer->buf;
    bool fit = true;
    for (Py_ssize_t row = 0; row < COUNT(*buffer, Span); row++)
        fit &= (spans[row].start >= 0) & (spans[row].size >= 0) &
               (spans[row].start <= data->len - spans[row].size);
    return fit;
}

PyObject *crc32c(PyObject *, PyObject *);
PyObject *plain_batches(PyObject *, PyObject *);
PyObject *split_records(PyObject *, PyObject *);
PyObject *scan_json(PyObject *, PyObject *);
PyObject *list_items(PyObject *, PyObject *);
PyObject *scan_csv(PyObject *, PyObject *);
PyObject *describe_ids(PyObject *, PyObject *);
PyObject *murmur2_keys(PyObject *, PyObject *);
PyObject *crc32_keys(PyObject *, PyObject *);
PyObject *fnv1a_keys(PyObject *, PyObject *);
PyObject *dense_numbers(PyObject *, PyObject *);
PyObject *among(PyObject *, PyObject *);
PyObject *code_values(PyObject *, PyObject *);
PyObject *read_times(PyObject *, PyObject *);
