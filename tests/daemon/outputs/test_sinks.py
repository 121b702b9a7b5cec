import pytest

from panstream.daemon.publish.sinks import FileSink

OLD, NEW = '{"id":"old"}', '{"id":"new"}'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (None, [NEW]),
        (f"{OLD}\n", [OLD, NEW]),
        (f"{OLD}\n{NEW}\n", [OLD, NEW]),
        (f"{OLD}\n{NEW[:8]}", [OLD, NEW]),
        (f"{OLD}\n{NEW}", [OLD, NEW]),
        ("someone else's text", ["someone else's text", NEW]),
    ],
)
async def test_the_file_ends_with_the_whole_release_on_a_line_of_its_own(tmp_path, before, after):
    path = tmp_path / "releases.jsonl"
    if before is not None:
        path.write_text(before)

    await FileSink(path).send(NEW)

    assert path.read_text() == "".join(line + "\n" for line in after)
