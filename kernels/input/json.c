/* Finds the wanted values in JSON objects, and checks the syntax of all the rest.
 *
 * It takes only records whose meaning is beyond doubt. It declines the others, valid or not, and
 * Python's parsers decide about them. Each function gives the place after what it read, or NULL.
 */
#include "spans.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define MOST_NAMES 64
#define MOST_DEPTH 32
#define LONGEST_NUMBER 40
#define FRAME_BYTES 5

/* A name in the tree of wanted paths. Of the names that fill one column, the first found wins. */
typedef struct {
    int32_t parent, column, start, size;
} Name;

typedef struct {
    Place data, data_end, end, spellings;
    const Name *names;
    /* For the record itself and then each name, the names directly below it, as bits. */
    uint64_t below[MOST_NAMES + 1], seen;
    int source[MOST_NAMES];
    /* The one column that may hold a list, whose span then has the kind BYTES. Or -1. */
    int list_column;
    Span *cells;
    Py_ssize_t rows;
} Scan;

enum { ESCAPED = 1, NOT_ASCII = 2 };

static inline uint8_t peek(Place at, Place end) { return at < end ? *at : 0; }

static inline Place blanks(Place at, Place end) {
    while (at < end && *at <= ' ' && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) at++;
    return at;
}

static Place escape(Place at, Place end) {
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

/* `at` is past the opening quotation mark. */
static inline __attribute__((always_inline)) Place string(const Scan *scan, Place at, int *traits) {
    for (*traits = 0;;) {
#ifdef __SSE2__
        while (at < scan->end && scan->data_end - at >= 16) {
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
        if (at >= scan->end) return NULL;
        uint8_t byte = *at++;
        if (byte == '"') return at;
        if (byte < ' ' || (byte == '\\' && !(at = escape(at, scan->end)))) return NULL;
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

static inline Place number(Place at, Place end, int *kind) {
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

static inline int find_name(const Scan *scan, uint64_t wanted, Place at, Py_ssize_t size) {
    for (; wanted; wanted &= wanted - 1) {
        const Name *name = scan->names + __builtin_ctzll(wanted);
        if (name->size != size) continue;
        Py_ssize_t same = 0;
        while (same < size && at[same] == scan->spellings[name->start + same]) same++;
        if (same == size) return name - scan->names;
    }
    return -1;
}

static Place container(Scan *scan, Place at, uint64_t wanted, int depth);

/* `name` is -1 for a value that is only passed over. */
static inline __attribute__((always_inline)) Place value(Scan *scan, Place at, int name, int depth) {
    Place first = at, end = scan->end;
    uint64_t wanted = name < 0 ? 0 : scan->below[name + 1];
    int column = name < 0 ? -1 : scan->names[name].column, kind = JSON, traits = 0;
    switch (peek(at, end)) {
    case '"': /* a path may lead on into JSON that the text holds */
        if (wanted) return NULL;
        at = string(scan, at + 1, &traits), kind = TEXT;
        break;
    case '{': return column < 0 ? container(scan, at, wanted, depth + 1) : NULL;
    case '[':
        if (name >= 0 && (wanted || column < 0 || column != scan->list_column)) return NULL;
        at = container(scan, at, 0, depth + 1), kind = BYTES;
        break;
    case 'n': return word(at, end, "null", 4);
    case 't': at = word(at, end, "true", 4); break;
    case 'f': at = word(at, end, "false", 5); break;
    default: at = number(at, end, &kind);
    }
    if (at && column >= 0 && name < scan->source[column]) {
        if (traits && (traits & ESCAPED || !is_utf8(first, at))) kind = JSON;
        int marks = kind == TEXT;
        scan->source[column] = name;
        scan->cells[column * scan->rows] = span_of(scan->data, first + marks, at - marks, kind);
    }
    return at;
}

/* An object or a list. `wanted` are the names to look for in it. */
static Place container(Scan *scan, Place at, uint64_t wanted, int depth) {
    Place end = scan->end;
    uint8_t closer = *at == '{' ? '}' : ']';
    if (depth > MOST_DEPTH) return NULL;
    at = blanks(at + 1, end);
    if (peek(at, end) == closer) return at + 1;
    for (;;) {
        int name = -1, traits;
        if (closer == '}') {
            Place key = at + 1;
            if (peek(at, end) != '"' || !(at = string(scan, key, &traits))) return NULL;
            if (wanted && traits & ESCAPED) return NULL;
            if ((name = find_name(scan, wanted, key, at - 1 - key)) >= 0) {
                if (scan->seen >> name & 1) return NULL;
                scan->seen |= 1ULL << name;
            }
            if (peek(at = blanks(at, end), end) != ':') return NULL;
            at = blanks(at + 1, end);
        }
        if (!(at = value(scan, at, name, depth))) return NULL;
        if (peek(at = blanks(at, end), end) == closer) return at + 1;
        if (peek(at, end) != ',') return NULL;
        at = blanks(at + 1, end);
    }
}

WORKER void scan_all(Scan scan, const Span *records, int columns, Py_ssize_t most_bytes,
                     bool framed, uint8_t *taken) {
    for (Py_ssize_t row = 0; row < scan.rows; row++, scan.cells++) {
        Place at = scan.data + records[row].start, end = scan.end = at + records[row].size;
        scan.seen = 0;
        for (int column = 0; column < columns; column++) {
            scan.source[column] = MOST_NAMES;
            scan.cells[column * scan.rows] = (Span){0};
        }
        if (framed && end - at > FRAME_BYTES && !*at) at += FRAME_BYTES;
        at = blanks(at, end);
        bool fit = records[row].size <= most_bytes && peek(at, end) == '{';
        taken[row] = fit && (at = container(&scan, at, scan.below[0], 1)) && blanks(at, end) == end;
    }
}

PyObject *scan_json(PyObject *module, PyObject *arguments) {
    BUFFER(data); BUFFER(records); BUFFER(names); BUFFER(spellings); BUFFER(cells); BUFFER(taken);
    Py_ssize_t most_bytes;
    int list_column, framed;
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*inpw*w*", &data, &records, &names, &spellings,
                          &list_column, &most_bytes, &framed, &cells, &taken))
        return NULL;
    Scan scan = {.data = data.buf, .data_end = (Place)data.buf + data.len, .names = names.buf,
                 .spellings = spellings.buf, .cells = cells.buf, .rows = COUNT(records, Span),
                 .list_column = list_column};
    if (!scan.rows) Py_RETURN_NONE;
    Py_ssize_t columns = COUNT(cells, Span) / scan.rows;
    if (!spans_fit(&data, &records) || taken.len != scan.rows || columns > MOST_NAMES ||
        COUNT(names, Name) > MOST_NAMES)
        return misfit();
    for (int index = 0; index < COUNT(names, Name); index++) {
        Name name = scan.names[index];
        if (name.parent < -1 || name.parent >= index || name.column >= columns || name.start < 0 ||
            name.size < 0 || name.start > spellings.len - name.size)
            return misfit();
        scan.below[name.parent + 1] |= 1ULL << index;
    }
    RUN(scan_all(scan, records.buf, columns, most_bytes, framed, taken.buf));
    Py_RETURN_NONE;
}

/* Gives how many items the list has, and the spans of as many as there is room for. */
static int64_t items_of(Scan *scan, Span list, Span *items, Py_ssize_t room) {
    Place at = scan->data + list.start, end = scan->end = at + list.size;
    if (list.kind != BYTES || peek(at, end) != '[') return 0;
    for (int64_t count = 0;; count++) {
        Place first = blanks(at + 1, end);
        if (!(at = value(scan, first, -1, 1))) return 0;
        if (count < room) items[count] = span_of(scan->data, first, at, BYTES);
        if (peek(at = blanks(at, end), end) != ',') return count + 1;
    }
}

WORKER void list_all(Scan scan, const Span *lists, int64_t *counts, Span *items, Py_ssize_t room) {
    for (Py_ssize_t row = 0; row < scan.rows; row++) {
        int64_t count = counts[row] = items_of(&scan, lists[row], items, room);
        if (count > room) count = room;
        if (count) items += count, room -= count;
    }
}

PyObject *list_items(PyObject *module, PyObject *arguments) {
    BUFFER(data); BUFFER(lists); BUFFER(counts); BUFFER(items);
    if (!PyArg_ParseTuple(arguments, "y*y*w*|w*", &data, &lists, &counts, &items)) return NULL;
    Scan scan = {.data = data.buf, .data_end = (Place)data.buf + data.len, .rows = COUNT(lists, Span)};
    if (!spans_fit(&data, &lists) || COUNT(counts, int64_t) != scan.rows) return misfit();
    RUN(list_all(scan, lists.buf, counts.buf, items.buf, COUNT(items, Span)));
    Py_RETURN_NONE;
}
