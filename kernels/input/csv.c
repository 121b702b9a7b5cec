/* Finds the wanted cells in whole lines of delimited text, which is valid UTF-8.
 *
 * It looks at each line alone, and leaves to Python any that may need a decision.
 */
#include "spans.h"

enum { LEFT, TAKEN, NO_ROW };

typedef struct {
    Place data, end, header_cell;
    Py_ssize_t header_cell_size, width, room, most_bytes;
    /* For each cell of a row, the column that it fills, or -1. */
    const int32_t *columns;
    uint8_t separator;
    int quoting;
} Table;

/* Whether Python's `strip` may remove the character that starts here. */
static inline bool may_be_blank(Place at) {
    if (*at < 0x80) return *at <= ' ';
    if (*at == 0xC2) return at[1] == 0x85 || at[1] == 0xA0;
    if (*at == 0xE1) return at[1] == 0x9A;
    return (*at == 0xE2 && at[1] <= 0x81) || (*at == 0xE3 && at[1] == 0x80);
}

static inline bool is_trimmed(Place first, Place end) {
    Place last = end - 1;
    while (last > first && (*last & 0xC0) == 0x80) last--;
    return !may_be_blank(first) && !may_be_blank(last);
}

/* The data ends with a line feed, which stops every search. */
static inline Place cell_end(const Table *table, Place at) {
    const uint64_t ones = 0x0101010101010101;
    for (uint64_t word; table->end - at >= 8; at += 8) {
        memcpy(&word, at, 8);
        uint64_t separators = word ^ ones * table->separator, feeds = word ^ ones * '\n';
        uint64_t zeros = ((separators - ones) & ~separators) | ((feeds - ones) & ~feeds);
        if (zeros &= ones << 7) return at + __builtin_ctzll(zeros) / 8;
    }
    while (*at != table->separator && *at != '\n') at++;
    return at;
}

static inline Place line_end(const Table *table, Place at) {
    return memchr(at, '\n', table->end - at);
}

/* Gives the start of the next line. */
static inline Place scan_line(const Table *table, Place at, Span *cells, uint8_t *state) {
    bool simple = true, filled = false;
    Py_ssize_t count = 0;
    Place start = at, feed = NULL;
    *state = LEFT;
    do {
        while (*at == ' ') at++;
        Place first = at, end;
        bool doubled = false;
        if (*at == '"' && table->quoting) {
            if (!feed) feed = line_end(table, at);
            for (first = ++at;; at = end + 2, doubled = true) {
                if (!(end = memchr(at, '"', feed - at))) return feed + 1;
                if (end[1] != '"') break;
            }
            at = end + 1;
            if (*at != table->separator && *at != '\n') return feed + 1;
        } else {
            end = at = cell_end(table, at);
        }
        int column = count < table->width ? table->columns[count] : -1;
        simple &= count++ < table->width || first == end;
        if (column < 0) continue;
        while (end > first && end[-1] == ' ') end--;
        cells[column * table->room] = span_of(table->data, first, end, first < end ? TEXT : ABSENT);
        filled |= first < end;
        simple &= !doubled && (first == end || is_trimmed(first, end));
        if (!column && end - first == table->header_cell_size)
            simple &= memcmp(first, table->header_cell, end - first) != 0;
    } while (*at++ != '\n');
    if (simple && filled && count >= table->width && at - start <= table->most_bytes) *state = TAKEN;
    return at;
}

WORKER bool scan_all(const Table *table, Span *cells, uint8_t *states) {
    Place at = table->data;
    for (Py_ssize_t line = 0; line < table->room; line++) {
        if (at == table->end) return false;
        if (*at == '\n')
            states[line] = NO_ROW, at++;
        else
            at = scan_line(table, at, cells + line, states + line);
    }
    return at == table->end;
}

PyObject *scan_csv(PyObject *module, PyObject *arguments) {
    BUFFER(data); BUFFER(columns); BUFFER(header_cell); BUFFER(cells); BUFFER(states);
    Table table;
    if (!PyArg_ParseTuple(arguments, "y*bpny*y*w*w*", &data, &table.separator, &table.quoting,
                          &table.most_bytes, &columns, &header_cell, &cells, &states))
        return NULL;
    table.data = data.buf, table.end = table.data + data.len;
    table.columns = columns.buf, table.width = COUNT(columns, int32_t);
    table.header_cell = header_cell.buf, table.header_cell_size = header_cell.len;
    table.room = states.len;
    if (!data.len || table.end[-1] != '\n' || !table.room) return misfit();
    for (Py_ssize_t cell = 0; cell < table.width; cell++)
        if (table.columns[cell] >= COUNT(cells, Span) / table.room) return misfit();
    bool fit;
    RUN(fit = scan_all(&table, cells.buf, states.buf));
    if (!fit) return misfit();
    Py_RETURN_NONE;
}
