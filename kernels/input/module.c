/* panstream.input.native._kernel. Its functions are described in panstream/input/native/_kernel.pyi. */
#include "spans.h"

static PyMethodDef functions[] = {
    {"crc32c", crc32c, METH_VARARGS, NULL},
    {"plain_batches", plain_batches, METH_VARARGS, NULL},
    {"split_records", split_records, METH_VARARGS, NULL},
    {"scan_json", scan_json, METH_VARARGS, NULL},
    {"list_items", list_items, METH_VARARGS, NULL},
    {"scan_csv", scan_csv, METH_VARARGS, NULL},
    {"describe_ids", describe_ids, METH_VARARGS, NULL},
    {"murmur2_keys", murmur2_keys, METH_VARARGS, NULL},
    {"crc32_keys", crc32_keys, METH_VARARGS, NULL},
    {"fnv1a_keys", fnv1a_keys, METH_VARARGS, NULL},
    {"dense_numbers", dense_numbers, METH_VARARGS, NULL},
    {"among", among, METH_VARARGS, NULL},
    {"code_values", code_values, METH_VARARGS, NULL},
    {"read_times", read_times, METH_VARARGS, NULL},
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = functions};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModuleDef_Init(&definition); }
