/* panstream.core._kernel: the parts of an update that need no randomness. */
#include "../common.h"

#define MOST_SKETCHES 64
/* How many hits ahead a cell is asked for, so that it has arrived when its turn comes. */
#define AHEAD 16

WORKER void place_all(const uint64_t *hashes, Py_ssize_t count, uint64_t salt, uint64_t slots,
                      uint64_t *places) {
    /* A division is slow. This quotient is the true one, or one less. */
    const uint64_t inverse = UINT64_MAX / slots;
    for (Py_ssize_t row = 0; row < count; row++) {
        uint64_t word = mix(hashes[row] ^ salt);
        uint64_t rest = word - (uint64_t)((unsigned __int128)word * inverse >> 64) * slots;
        places[row] = rest >= slots ? rest - slots : rest;
    }
}

static PyObject *hashed_slots(PyObject *module, PyObject *arguments) {
    BUFFER(hashes); BUFFER(places);
    unsigned long long salt, slots;
    if (!PyArg_ParseTuple(arguments, "y*KKw*", &hashes, &salt, &slots, &places)) return NULL;
    if (!slots || hashes.len != places.len) return misfit();
    RUN(place_all(hashes.buf, COUNT(hashes, uint64_t), salt, slots, places.buf));
    Py_RETURN_NONE;
}

/* 0 before the first sketch, and one more past each bound. */
static inline int part_of(uint64_t slot, const uint64_t *bounds, int sketches) {
    int part = 0;
    for (int bound = 0; bound <= sketches; bound++) part += slot >= bounds[bound];
    return part;
}

WORKER void deal_all(const uint64_t *slots, Py_ssize_t count, const uint64_t *bounds,
                     const uint64_t *strides, int sketches, uint8_t *parts, uint64_t *hits,
                     int64_t *starts) {
    int64_t next[MOST_SKETCHES + 3] = {0};
    uint64_t firsts[MOST_SKETCHES + 2] = {0};
    for (Py_ssize_t row = 0; row < count; row++) {
        parts[row] = part_of(slots[row], bounds, sketches);
        next[parts[row] + 1]++;
    }
    for (int part = 1; part <= sketches + 1; part++) {
        starts[part - 1] = next[part] += next[part - 1];
        firsts[part] = bounds[part - 1];
    }
    for (Py_ssize_t row = 0; row < count; row++)
        hits[next[parts[row]]++] = slots[row] - firsts[parts[row]];
    for (int sketch = 0; sketch < sketches; sketch++)
        if (strides[sketch] > 1)
            for (int64_t hit = starts[sketch]; hit < starts[sketch + 1]; hit++)
                hits[hit] /= strides[sketch];
    memset(parts, 0, count);
}

static PyObject *deal(PyObject *module, PyObject *arguments) {
    BUFFER(slots); BUFFER(bounds); BUFFER(strides); BUFFER(scratch); BUFFER(hits); BUFFER(starts);
    if (!PyArg_ParseTuple(arguments, "y*y*y*w*w*w*", &slots, &bounds, &strides, &scratch, &hits,
                          &starts))
        return NULL;
    Py_ssize_t count = COUNT(slots, uint64_t), sketches = COUNT(strides, uint64_t);
    if (sketches > MOST_SKETCHES || COUNT(bounds, uint64_t) != sketches + 1 ||
        starts.len != bounds.len || scratch.len != count || hits.len != slots.len)
        return misfit();
    RUN(deal_all(slots.buf, count, bounds.buf, strides.buf, sketches, scratch.buf, hits.buf,
                 starts.buf));
    Py_RETURN_NONE;
}

/* Adds `step` to each cell hit, modulo `modulus`. Returns how many wrapped, or -1 on a misfit. */
#define ADVANCE(name, Cell) \
    WORKER Py_ssize_t name(Cell *cells, uint64_t size, const uint64_t *hits, Py_ssize_t count, \
                           uint32_t step, uint32_t modulus, uint64_t *wrapped) { \
        Py_ssize_t wraps = 0; \
        for (Py_ssize_t row = 0; row < count; row++) \
            if (hits[row] >= size) return -1; \
        for (Py_ssize_t row = 0; row < count; row++) { \
            if (row + AHEAD < count) __builtin_prefetch(cells + hits[row + AHEAD], 1); \
            uint32_t value = cells[hits[row]] + step, wrap = value >= modulus; \
            cells[hits[row]] = value - (modulus & -wrap); \
            if (wrapped) wrapped[wraps] = hits[row]; \
            wraps += wrap; \
        } \
        return wraps; \
    }
ADVANCE(advance_bytes, uint8_t)
ADVANCE(advance_shorts, uint16_t)

static PyObject *advance(PyObject *module, PyObject *arguments) {
    BUFFER(cells); BUFFER(hits); BUFFER(wrapped);
    unsigned int width, step, modulus;
    if (!PyArg_ParseTuple(arguments, "w*Iy*II|w*", &cells, &width, &hits, &step, &modulus, &wrapped))
        return NULL;
    if (width < 1 || width > 2 || (wrapped.buf && wrapped.len != hits.len)) return misfit();
    Py_ssize_t count = COUNT(hits, uint64_t), size = cells.len / width, wraps;
    RUN(wraps = width == 1
                    ? advance_bytes(cells.buf, size, hits.buf, count, step, modulus, wrapped.buf)
                    : advance_shorts(cells.buf, size, hits.buf, count, step, modulus, wrapped.buf));
    return wraps < 0 ? misfit() : PyLong_FromSsize_t(wraps);
}

static PyMethodDef functions[] = {
    {"hashed_slots", hashed_slots, METH_VARARGS, NULL},
    {"deal", deal, METH_VARARGS, NULL},
    {"advance", advance, METH_VARARGS, NULL},
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = functions};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModuleDef_Init(&definition); }
