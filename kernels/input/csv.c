/* Finds the wanted cells in whole lines of delimited text, which is valid UTF-8.
 *
 * A row that may need a decision is marked for Python. Quotation marks out of order make the ends
 * of rows doubtful, so then the whole block is declined.
 */
#include "spans.h"

typedef struct {
    Place data, end, header_cell;
    Py_ssize_t header_cell_size, width, room, most_bytes;
    /* For each cell of a row, the column that it fills, or -1. */
    const int32_t *columns;
    uint8_t separator;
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

/* Gives the start of the next row, or NULL. */
static inline Place scan_row(const Table *table, Place at, Span *cells, uint8_t *taken) {
    bool simple = true, filled = false;
    Py_ssize_t count = 0;
    do {
        while (*at == ' ') at++;
        Place first = at, end;
        bool doubled = false;
        if (*at == '"') {
            for (first = ++at;; at = end + 2, doubled = true) {
                if (!(end = memchr(at, '"', table->end - at))) return NULL;
                if (end[1] != '"') break;
            }
            at = end + 1;
            if (*at != table->separator && *at != '\n') return NULL;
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
    *taken = simple && filled && count >= table->width;
    return at;
}

WORKER Py_ssize_t scan_all(const Table *table, Span *rows, Span *cells, uint8_t *taken) {
    Py_ssize_t count = 0;
    for (Place at = table->data, next; at < table->end; at = next) {
        next = at + 1;
        if (*at == '\n') continue;
        if (count == table->room) return -1;
        next = scan_row(table, at, cells + count, taken + count);
        if (!next || next - at > table->most_bytes) return -1;
        rows[count++] = span_of(table->data, at, next, TEXT);
    }
    return count;
}

PyObject *scan_csv(PyObject *module, PyObject *arguments) {
    BUFFER(data); BUFFER(columns); BUFFER(header_cell); BUFFER(rows); BUFFER(cells); BUFFER(taken);
    Table table;
    if (!PyArg_ParseTuple(arguments, "y*by*y*nw*w*w*", &data, &table.separator, &columns,
                          &header_cell, &table.most_bytes, &rows, &cells, &taken))
        return NULL;
    table.data = data.buf, table.end = table.data + data.len;
    table.columns = columns.buf, table.width = COUNT(columns, int32_t);
    table.header_cell = header_cell.buf, table.header_cell_size = header_cell.len;
    table.room = COUNT(rows, Span);
    if (!data.len || table.end[-1] != '\n' || !table.room || taken.len != table.room)
        return misfit();
    for (Py_ssize_t cell = 0; cell < table.width; cell++)
        if (table.columns[cell] >= COUNT(cells, Span) / table.room) return misfit();
    Py_ssize_t count;
    RUN(count = scan_all(&table, rows.buf, cells.buf, taken.buf));
    return PyLong_FromSsize_t(count);
}
