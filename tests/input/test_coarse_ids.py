"""An id's point on the budget's circle can never change, and all its spellings share it."""

from hypothesis import given
from hypothesis import strategies as st

from panstream.core.placement import coarse_form, hash_ids
from panstream.input.ids import described
from panstream.input.native import compiled
from panstream.input.native.spans import Spans

PIECES = st.sampled_from([b" ", b'"', b"'", b"\t", b".0", b"@AZ[`az{", b"\xc1\xda"]) | st.binary()


def test_spellings_of_one_id_share_a_point():
    spellings = [b"ab-12", b" AB-12\n", b'"Ab-12"', b"'ab-12'"]

    assert set(described(spellings).coarse_hashes.tolist()) == set(hash_ids([b"ab-12"]).tolist())
    assert coarse_form(b"120.0") == coarse_form(b"120") != coarse_form(b"12")


@given(st.lists(st.lists(PIECES).map(b"".join)))
def test_the_kernel_gives_the_same_hashes(ids):
    fast = described(Spans.of(ids) if compiled.AVAILABLE else ids).coarse_hashes

    assert fast.tolist() == hash_ids(map(coarse_form, ids)).tolist()
