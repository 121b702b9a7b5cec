"""Finds what records leave in a process that decodes them, in modules, caches and classes.

It imports no serializer, which would load what the decoder might otherwise load on first use.
"""

import collections
import encodings
import functools
import gc
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor

from panstream.config.events import EventsConfig
from panstream.input.columns import BatchBuilder
from panstream.input.decoder import Decoder
from panstream.windows.batch import Needs


def traces(usual, odd, fields=(), **events):
    """How many of the odd records count, and how a new process differs for having read them."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_traces, usual, odd, fields, events).result()


def _traces(usual, odd, fields, events):
    config = EventsConfig.model_validate({"user": "user"} | events)
    builder = BatchBuilder(config, Needs(frozenset(fields)))
    decoder = Decoder(builder)
    if decoder.registry:
        decoder.registry.prefetched.refresh({"value": config.format})

    def counted(values):
        for lookup in decoder.lookups(values):
            lookup.run()
        count = int((decoder.decode(values).batch.reasons == 0).sum())
        decoder.forget()
        gc.collect()
        return count

    counted(usual)
    _state(builder)  # looking has a first use too
    before = _state(builder)
    return counted(odd), before ^ _state(builder)


def _state(builder):
    objects, kinds = gc.get_objects(), (type, type(_state))
    caches = [item for item in objects if type(item) is functools._lru_cache_wrapper]
    names = (item.__qualname__ for item in objects if issubclass(type(item), kinds))
    return {
        *(f"module {name}" for name in sys.modules),
        *(f"codec {name}" for name in encodings._cache),
        *(f"pattern {key}" for key in re._cache),
        *(f"{item.__module__}.{item.__name__} {item.cache_info().currsize}" for item in caches),
        *collections.Counter(names).items(),
        f"warnings {builder.warnings} {builder._ids.met_whole_floats}",
    }
