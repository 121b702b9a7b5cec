/* Functions of each value's bytes, whatever its kind. */
#include "spans.h"

#define NO_NUMBER (1ULL << 63)
/* Values made to collide get a code each, so they cost no more than different ones. */
#define MOST_PROBES 16

static inline uint64_t turned(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }

/* Up to eight bytes, and none beyond them. */
static inline uint64_t load(Place at, int size) {
    uint64_t word = 0;
    uint32_t low, high;
    if (size >= 8) {
        memcpy(&word, at, 8);
    } else if (size >= 4) {
        memcpy(&low, at, 4), memcpy(&high, at + size - 4, 4);
        word = low | (uint64_t)high << 8 * (size - 4);
    } else {
        for (int byte = 0; byte < size; byte++) word |= (uint64_t)at[byte] << 8 * byte;
    }
    return word;
}

/* Turns the ASCII capitals among eight bytes into small letters. */
static inline uint64_t lowered(uint64_t word) {
    const uint64_t ones = 0x0101010101010101, low_bits = word & 0x7F * ones;
    uint64_t capitals = (low_bits + (0x80 - 'A') * ones) & ~(low_bits + (0x7F - 'Z') * ones) & ~word;
    return word | (capitals & 0x80 * ones) >> 2;
}

/* The first half of Austin Appleby's MurmurHash3 x64 128, with seed 0.
 * It sets some bit of `capitals` if there is one among the bytes. */
static inline __attribute__((always_inline)) uint64_t murmur3_of(Place at, int size,
                                                                 bool in_lower_case,
                                                                 uint64_t *capitals) {
#define WORD(at, size) \
    (word = load(at, size), *capitals |= word ^ lowered(word), in_lower_case ? lowered(word) : word)
    const uint64_t first = 0x87C37B91114253D5, second = 0x4CF5AD432745937F;
    uint64_t low = 0, high = 0, word;
    int left = size;
    for (; left >= 16; left -= 16, at += 16) {
        low = (turned(low ^ turned(WORD(at, 8) * first, 31) * second, 27) + high) * 5 + 0x52DCE729;
        high ^= turned(WORD(at + 8, 8) * second, 33) * first;
        high = (turned(high, 31) + low) * 5 + 0x38495AB5;
    }
    if (left > 8) high ^= turned(WORD(at + 8, left - 8) * second, 33) * first;
    low ^= turned(WORD(at, left) * first, 31) * second;
    low ^= size, high ^= size;
    low += high;
    return mix(low) + mix(high + low);
#undef WORD
}

static inline bool is_wrapping(uint8_t byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r') || byte == '"' || byte == '\'';
}

/* `coarse_form` in panstream/core/placement.py is the definition. Most ids are their own. */
static inline uint64_t coarse_murmur3(Place at, int size, uint64_t hash, uint64_t capitals) {
    int whole = size;
    while (size && *at <= '\'' && is_wrapping(*at)) at++, size--;
    while (size && at[size - 1] <= '\'' && is_wrapping(at[size - 1])) size--;
    if (size >= 2 && at[size - 2] == '.' && at[size - 1] == '0') size -= 2;
    return size == whole && !capitals ? hash : murmur3_of(at, size, true, &capitals);
}

static inline uint32_t murmur2(Place at, int size) {
    const uint32_t factor = 0x5BD1E995;
    uint32_t state = 0x9747B28C ^ size;
    for (; size >= 4; size -= 4, at += 4) {
        uint32_t word = (uint32_t)load(at, 4) * factor;
        state = state * factor ^ (word ^ word >> 24) * factor;
    }
    if (size) state = (state ^ (uint32_t)load(at, size)) * factor;
    state = (state ^ state >> 13) * factor;
    return state ^ state >> 15;
}

static inline uint32_t fnv1a(Place at, int size) {
    uint32_t state = 0x811C9DC5;
    while (size--) state = (state ^ *at++) * 0x01000193;
    return state;
}

/* What a byte adds to zlib's CRC when 0 to 3 more follow it. Constant once the module is loaded. */
static uint32_t crc_steps[4][256];

static __attribute__((constructor)) void fill_crc_steps(void) {
    for (uint32_t byte = 0; byte < 256; byte++)
        for (uint32_t bit = 0, state = byte; bit < 32; bit++)
            crc_steps[bit / 8][byte] = state = state >> 1 ^ (state & 1 ? 0xEDB88320 : 0);
}

static inline uint32_t crc32(Place at, int size) {
    uint32_t state = UINT32_MAX;
    for (; size >= 4; size -= 4, at += 4) {
        state ^= (uint32_t)load(at, 4);
        state = crc_steps[3][state & 0xFF] ^ crc_steps[2][state >> 8 & 0xFF] ^
                crc_steps[1][state >> 16 & 0xFF] ^ crc_steps[0][state >> 24];
    }
    while (size--) state = state >> 8 ^ crc_steps[0][(state ^ *at++) & 0xFF];
    return ~state;
}

static inline uint64_t dense_number(Place at, int size) {
    uint64_t number = 0;
    if (size < 1 || size > 18 || (size > 1 && *at == '0')) return NO_NUMBER;
    for (; size--; at++) {
        if (!is_digit(*at)) return NO_NUMBER;
        number = 10 * number + (*at - '0');
    }
    return number;
}

static inline bool is_uuid(Place at, int size) {
    if (size != 32 && size != 36) return false;
    const uint64_t dashes = size == 36 ? 1 << 8 | 1 << 13 | 1 << 18 | 1 << 23 : 0;
    bool fit = true;
    for (int place = 0; place < size; place++) {
        bool hex = is_digit(at[place]) | ((uint8_t)((at[place] | 0x20) - 'a') < 6);
        fit &= dashes >> place & 1 ? at[place] == '-' : hex;
    }
    return fit;
}

/* `forms_of` in panstream/input/ids.py is the definition. */
static inline uint8_t id_form(Place at, int size, uint64_t capitals) {
    enum { USUAL, UUID, QUOTED, FLOAT };
    if (capitals && is_uuid(at, size)) return UUID;
    if (size >= 2 && *at == '"' && at[size - 1] == '"') return QUOTED;
    if (size && *at == '-') at++, size--;
    if (size < 3 || !is_digit(*at)) return USUAL;
    bool whole = at[size - 2] == '.' && at[size - 1] == '0';
    bool scaled = size > 3 && (at[1] | 0x20) == 'e' && at[2] == '+';
    return whole || scaled || at[1] == '.' || at[1] == ',' ? FLOAT : USUAL;
}

WORKER void describe_all(Place data, const Span *spans, Py_ssize_t count, uint64_t *hashes,
                         uint64_t *coarse_hashes, uint8_t *forms) {
    for (Py_ssize_t row = 0; row < count; row++) {
        fetch_ahead(data, spans, row, count);
        Place at = data + spans[row].start;
        int size = spans[row].size;
        uint64_t capitals = 0, hash = hashes[row] = murmur3_of(at, size, false, &capitals);
        coarse_hashes[row] = coarse_murmur3(at, size, hash, capitals);
        forms[row] = id_form(at, size, capitals);
    }
}

PyObject *describe_ids(PyObject *module, PyObject *arguments) {
    BUFFER(data); BUFFER(spans); BUFFER(hashes); BUFFER(coarse); BUFFER(forms);
    if (!PyArg_ParseTuple(arguments, "y*y*w*w*w*", &data, &spans, &hashes, &coarse, &forms))
        return NULL;
    Py_ssize_t count = COUNT(spans, Span);
    if (!spans_fit(&data, &spans) || COUNT(hashes, uint64_t) != count || coarse.len != hashes.len ||
        forms.len != count)
        return misfit();
    RUN(describe_all(data.buf, spans.buf, count, hashes.buf, coarse.buf, forms.buf));
    Py_RETURN_NONE;
}

typedef void Mapper(Place data, const Span *spans, Py_ssize_t count, void *results);

#define MAPPER(function, Result) \
    WORKER void map_##function(Place data, const Span *spans, Py_ssize_t count, void *results) { \
        for (Py_ssize_t row = 0; row < count; row++) { \
            fetch_ahead(data, spans, row, count); \
            ((Result *)results)[row] = function(data + spans[row].start, spans[row].size); \
        } \
    }
MAPPER(dense_number, uint64_t)
MAPPER(murmur2, uint32_t)
MAPPER(crc32, uint32_t)
MAPPER(fnv1a, uint32_t)

static PyObject *map(Mapper *mapper, Py_ssize_t width, PyObject *arguments) {
    BUFFER(data); BUFFER(spans); BUFFER(results);
    if (!PyArg_ParseTuple(arguments, "y*y*w*", &data, &spans, &results)) return NULL;
    if (!spans_fit(&data, &spans) || results.len != width * COUNT(spans, Span)) return misfit();
    RUN(mapper(data.buf, spans.buf, COUNT(spans, Span), results.buf));
    Py_RETURN_NONE;
}

PyObject *dense_numbers(PyObject *module, PyObject *arguments) { return map(map_dense_number, 8, arguments); }
PyObject *murmur2_keys(PyObject *module, PyObject *arguments) { return map(map_murmur2, 4, arguments); }
PyObject *crc32_keys(PyObject *module, PyObject *arguments) { return map(map_crc32, 4, arguments); }
PyObject *fnv1a_keys(PyObject *module, PyObject *arguments) { return map(map_fnv1a, 4, arguments); }

/* The words are hashes, so their low bits rule out nearly all of them at one look. */
WORKER void find_all(const uint64_t *words, Py_ssize_t count, const uint64_t *few, Py_ssize_t size,
                     uint8_t *found) {
    bool possible[4096] = {0};
    for (Py_ssize_t one = 0; one < size; one++) possible[few[one] % sizeof possible] = true;
    for (Py_ssize_t row = 0; row < count; row++) {
        found[row] = false;
        if (possible[words[row] % sizeof possible])
            for (Py_ssize_t one = 0; one < size; one++) found[row] |= few[one] == words[row];
    }
}

PyObject *among(PyObject *module, PyObject *arguments) {
    BUFFER(words); BUFFER(few); BUFFER(found);
    if (!PyArg_ParseTuple(arguments, "y*y*w*", &words, &few, &found)) return NULL;
    if (found.len != COUNT(words, uint64_t)) return misfit();
    RUN(find_all(words.buf, found.len, few.buf, COUNT(few, uint64_t), found.buf));
    Py_RETURN_NONE;
}

/* `table` starts as zeros, and holds a code plus one in each place that is taken. */
WORKER int32_t code_all(Place data, const Span *spans, int32_t count, int32_t *table, uint64_t size,
                        int32_t *codes, Span *distinct) {
    int32_t found = 0;
    for (int32_t row = 0; row < count; row++) {
        fetch_ahead(data, spans, row, count);
        Span span = spans[row];
        Place at = data + span.start;
        uint64_t head = load(at, span.size), unused = 0;
        uint64_t place = span.size > 8 ? murmur3_of(at, span.size, false, &unused) : mix(head);
        int32_t code = found;
        for (int probe = 0; probe < MOST_PROBES; probe++) {
            int32_t *entry = table + ((place + probe) & (size - 1));
            if (!*entry) {
                *entry = found + 1;
                break;
            }
            Span known = distinct[*entry - 1];
            if (known.size == span.size && known.kind == span.kind &&
                load(data + known.start, span.size) == head &&
                (span.size <= 8 || !memcmp(data + known.start, at, span.size))) {
                code = *entry - 1;
                break;
            }
        }
        if ((codes[row] = code) == found) distinct[found++] = span;
    }
    memset(table, 0, size * sizeof *table);
    return found;
}

PyObject *code_values(PyObject *module, PyObject *arguments) {
    BUFFER(data); BUFFER(spans); BUFFER(table); BUFFER(codes); BUFFER(distinct);
    if (!PyArg_ParseTuple(arguments, "y*y*w*w*w*", &data, &spans, &table, &codes, &distinct))
        return NULL;
    Py_ssize_t count = COUNT(spans, Span), size = COUNT(table, int32_t);
    if (!spans_fit(&data, &spans) || count >= INT32_MAX || COUNT(codes, int32_t) != count ||
        distinct.len != spans.len || !size || size & (size - 1))
        return misfit();
    int32_t found;
    memset(table.buf, 0, table.len);
    RUN(found = code_all(data.buf, spans.buf, count, table.buf, size, codes.buf, distinct.buf));
    return PyLong_FromLong(found);
}
