/* Finds the wanted cells in whole lines of delimited text, which is valid UTF-8.
 *
 * It leaves to Python any line that may need a decision. `DelimitedReader` has the rules.
 */
#include "spans.h"

enum { LEFT, TAKEN, NO_ROW };

typedef struct {
    Place data, end, header_cell;
    Py_ssize_t header_cell_size, width, room, most_bytes;
    /* A further line of a quoted cell could be a row if it has so many cells. */
    Py_ssize_t doubtful_cells;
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

/* Gives the start of the next row, or NULL if its quotation marks are not in order by `limit`. */
static inline Place scan_row(const Table *table, Place at, Place limit, Span *cells, bool *taken) {
    bool simple = true, filled = false;
    Py_ssize_t count = 0;
    Place start = at;
    do {
        while (*at == ' ') at++;
        Place first = at, end;
        bool doubled = false;
        if (*at == '"' && table->quoting) {
            if (!limit) limit = line_end(table, at);
            for (first = ++at;; at = end + 2, doubled = true) {
                if (!(end = memchr(at, '"', limit - at))) return NULL;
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
    *taken = simple && filled && count >= table->width && at - start <= table->most_bytes;
    return at;
}

/* How many lines a row has, or 0 if one after the first could also be a row of its own. */
static Py_ssize_t lines_of(const Table *table, Place at, Place end) {
    Py_ssize_t lines = 0;
    for (Py_ssize_t cells = 1; at < end; at++) {
        cells += *at == table->separator;
        if (*at != '\n') continue;
        if (lines++ && cells >= table->doubtful_cells) return 0;
        cells = 1;
    }
    return lines;
}

WORKER bool scan_all(const Table *table, Span *cells, uint8_t *states) {
    Place at = table->data;
    /* Once Python has to say where a row ends, the lines below may lie inside it. */
    bool in_step = true;
    for (Py_ssize_t line = 0, lines; line < table->room; line += lines) {
        if (at == table->end) return false;
        bool taken = false;
        Place next = *at == '\n' ? at + 1 : scan_row(table, at, NULL, cells + line, &taken);
        lines = 1;
        if (!next && in_step) {
            next = scan_row(table, at, table->end, cells + line, &taken);
            lines = next && taken ? lines_of(table, at, next) : 0;
            if (!lines) in_step = taken = false, next = NULL, lines = 1;
            if (lines > table->room - line) return false;
            memset(states + line, NO_ROW, lines);
        }
        if (next && next - at > table->most_bytes) in_step = false;
        states[line] = *at == '\n' ? NO_ROW : taken ? TAKEN : LEFT;
        at = next ? next : line_end(table, at) + 1;
    }
    return at == table->end;
}

PyObject *scan_csv(PyObject *module, PyObject *arguments) {
    BUFFER(data); BUFFER(columns); BUFFER(header_cell); BUFFER(cells); BUFFER(states);
    Table table;
    if (!PyArg_ParseTuple(arguments, "y*bpnny*y*w*w*", &data, &table.separator, &table.quoting,
                          &table.most_bytes, &table.doubtful_cells, &columns, &header_cell, &cells,
                          &states))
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
