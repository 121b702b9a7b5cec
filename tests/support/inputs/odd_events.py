"""Seeded records and tables that are odd, hostile or damaged, for comparing two readers."""

import json

IDS = [
    *('"alice"', '"zoë"', '"zo\\u00eb"', '"a\\/b"', '"a/b"', '"日本"', '"😀"', '"\\ud83d\\ude00"'),
    *('"\\ud83d"', '""', '"null"', '"nul\\u006c"', '" a"', '"7"', '"007"', '"\\u0000"', '"\x7f"'),
    *("7", "7.0", "7e0", "0", "-0", "-0.0", "-7", "0.1", "1E+2", "1e999", "9" * 18, "9" * 19),
    *("9" * 40, "9" * 41, "9" * 5000, "true", "false", "null", "{}", "[]", "[1]", "NaN", "01", "-"),
    *(
        '"True"',
        '"1.0"',
        '"e\u0301"',
        '"{\\"id\\":5}"',
        '[{"key":"id","value":3}]',
        '"\\x"',
        '"\t"',
    ),
    *(
        '"\\"7\\""',
        '"\\"Null\\""',
        '"\\\\N"',
        '"1.2E+16"',
        "1.2e17",
        '{"string":"a"}',
        '{"long":7}',
    ),
    *('"6BA7B810-9DAD-11D1-80B4-00C04FD430C8"', '"6ba7b810-9dad-11d1-80b4-00c04fd430c8"'),
    *(json.dumps("x" * size) for size in (1, 7, 8, 9, 15, 16, 17, 31, 32, 33, 1200)),
]
TIMES = [
    *("1772323200", "1772323200000", "1772323200000123", "1772323200000123456", "1772323200.5"),
    *("1772323200.1234567", "1772323200.", "1.7723232e9", "20260301", "202603010930", "0", "-1"),
    *("99999999999", "100000000000", "220000000000", "7258118400000", "9" * 19, "9" * 20, "1_0"),
    *("2026-03-01", "2026-03-01T10:20:30", "2026-03-01 10:20:30Z", "2026-03-01T10:20:30.1Z"),
    *("2026-03-01T10:20:30.123456789+05:30", "2026-03-01T10:20:30.999-0800", "2026-03-01T10:20Z"),
    *("2026-03-01T10:20:30+01", "2026-03-01T10:20:30.Z", "2026-03-01T24:00:00Z", "1 March 2026"),
    *(
        "2024-02-29T23:59:59Z",
        "2026-02-29T00:00:00Z",
        "2100-03-01T00:00:00Z",
        "2026-12-31T23:59:60Z",
    ),
    *("1970-01-01T00:00:00+01:00", "1969-12-31T23:59:59-01:00", "2026-03-01T10:20:30+24:00", ""),
]
NAMES = [
    *('"user"', '"user"', '"time"', '"kind"', '"a"', '"id"', '"b"', '"a.id"', '"a.b.id"', '"b.id"'),
    *('"us\\u0065r"', '"use"', '"users"', '""', '"0"', '"é"'),
]
PIECES = [
    *(bytes([byte]) for byte in b'"\\{}[],:;.-+eEuTZ019 \t\n\r\0\x1f\x7f\x80\xc2\xff'),
    *(b"\xed\xa0\x80", b"\xc0\xaf", b"\xe0\x80\x80", b"\xf4\x90\x80\x80", b"\xef\xbb\xbf", b""),
]
CELLS = [
    *(
        "alice",
        "7",
        "007",
        "zoë",
        "Århus",
        "日本",
        "",
        "",
        " ",
        " a ",
        "a b",
        "null",
        "user",
        "1.0",
    ),
    *('"a"', '" a "', '"a,b;c"', '"a""b"', '""', '"a\nb"', '"a\n\nb"', 'a"b', '  "a"', "\0"),
    *(f"{blank}a" for blank in "\t\x1c\x85\xa0\u1680\u2003\u2028\u205f\u3000\u200b"),
    *(f"a{blank}" for blank in "\x0b\x1f\x85\xa0\u202f\u3000€"),
    '"{""id"": 5}"',
]


def damaged(data, random):
    for _ in range(random.randint(1, 3)):
        place = random.randint(0, len(data))
        data = data[:place] + random.choice(PIECES) + data[place + random.randint(0, 2) :]
    return data


def time_text(random):
    if random.random() < 0.5:
        return random.choice(TIMES)
    text = list(random.choice(TIMES) or "0")
    for _ in range(random.randint(1, 3)):
        text[random.randrange(len(text))] = random.choice("0123456789" * 3 + "-+:.TZ ")
    return "".join(text)


def _object(random, depth=0):
    def blank():
        return random.choice(["", "", "", "", " ", "\n\t\r "])

    def value(name):
        if name in ('"a"', '"b"') and depth < 3 and random.random() < 0.8:
            return _object(random, depth + 1)
        if name == '"time"':
            return random.choice(["{}", '"{}"', '"{}"']).format(time_text(random))
        return random.choice(IDS if random.random() < 0.6 else IDS[:3])

    names = random.sample(NAMES, random.randint(0, 3))
    names += [name for name in NAMES[1:5] if not depth and random.random() < 0.8]
    random.shuffle(names)
    members = [f"{blank()}{name}{blank()}:{blank()}{value(name)}{blank()}" for name in names]
    return "{" + ",".join(members) + "}"


def json_record(random):
    record, nesting = _object(random).encode(), random.choice([30, 31, 32, 33, 5000])
    if random.random() < 0.7:
        return damaged(record, random) if random.random() < 0.3 else record
    return random.choice(
        [
            *(None, b"", b" ", b"null", b"\0\0\0\0\1", b"[]", record[: len(record) // 2]),
            *(b"\0\0\0\0\1" + record, b" " + record + b"\n", record + b",", record + record),
            b"[" + record + b"," + _object(random).encode() + b"]",
            b'{"x":' + b"[" * nesting + b"]" * nesting + b"," + record[1:],
            record.decode().encode("utf-16"),
        ]
    )


def csv_file(random):
    separator = random.choice(",;\t|")
    header = separator.join(random.sample(["user", "time", "kind", "a", "other"], 5))
    lines = [*random.choice([[], ["A title", ""]]), header]
    for _ in range(random.randint(0, 40)):
        cells = [
            time_text(random) if name == "time" else random.choice(CELLS)
            for name in header.split(separator)
        ]
        odd = [cells[:3], cells[:4], [*cells, ""], [*cells, "x"], [""] * 5, [], [header]]
        lines.append(separator.join(cells if random.random() < 0.8 else random.choice(odd)))
    if random.random() < 0.1:
        lines.insert(random.randint(len(lines) // 2 + 1, len(lines)), "x" * 1200)
    data = random.choice(["\n", "\r\n"]).join([*lines, *random.choice([[], [""]])]).encode()
    return damaged(data, random) if random.random() < 0.3 else data
