"""What a checkpoint costs for each schema in use, since it forgets what records have asked for.

python -m benchmarks.schemas
"""

import gc
import json
import statistics
import time

from panstream.input.decoder import Decoder
from tests.support.inputs.serializers import avro_record, decoder_of
from tests.support.servers.registry import MockRegistry

_FIELDS = ["user", *(f"field{number}" for number in range(29))]
_DECLARED = " ".join(f"string {name} = {number};" for number, name in enumerate(_FIELDS, 1))
_SCHEMAS = {
    "avro": json.dumps(avro_record(**dict.fromkeys(_FIELDS, "string"))),
    "protobuf": f'syntax = "proto3"; message Event {{ {_DECLARED} }}',
}


def _median_ms(decoder: Decoder) -> float:
    seconds = []
    for _ in range(21):
        gc.collect()
        began = time.perf_counter()
        decoder.forget()
        (lookup,) = decoder.lookups([b"\0\0\0\0\1\0"])
        assert lookup.run()
        seconds.append(time.perf_counter() - began)
    return 1000 * statistics.median(seconds)


def main() -> None:
    for name, text in _SCHEMAS.items():
        with MockRegistry() as registry:
            registry.register("e", text, schemaType=name.upper())
            decoder = decoder_of(format=name, registry={"url": registry.url, "subject": "e"})
            on_demand = _median_ms(decoder)
            decoder.keep_fresh()
            print(f"{name}: standing {_median_ms(decoder):.2f} ms, on demand {on_demand:.1f} ms")


if __name__ == "__main__":
    main()
