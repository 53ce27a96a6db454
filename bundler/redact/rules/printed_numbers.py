"""Rules for data in numeric form, which is redacted whoever printed it."""

import re

from bundler.model.regex import LazyRegex
from bundler.redact.rules.rule import ALNUM, QUOTE, Match, Rule

_MAX_SMALL_CONSTANT_LENGTH = 8
_NUMBER = LazyRegex(rb"-?\d[\d.]*(?:e[+-]?\d+)?")


def _has_weights(match: Match) -> bool:
    values = match["data"] or match["data2"]
    numbers = _NUMBER.findall(values[:4000])
    if values.startswith(b"0x"):
        return True
    is_fractional = any(b"." in number for number in numbers)
    return len(numbers) > (1 if is_fractional else _MAX_SMALL_CONSTANT_LENGTH)


def _is_text_dump(match: Match) -> bool:
    data = bytes.fromhex(match["_bytes"].decode())
    printable_count = sum(32 <= byte < 127 or byte in b"\r\n" for byte in data)
    return (
        printable_count >= 0.75 * len(data)
        and max(data.split(), key=len, default=b"")[:2] in match["_text"]
    )


def _has_valid_check_digit(match: Match) -> bool:
    groups = re.split(rb"[ -]", match["data"])
    digits = [int(chr(byte)) for byte in reversed(b"".join(groups))]
    luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return luhn % 10 == 0 and not all(int(group) % 8 == 0 for group in groups)


RULES = (
    Rule(
        "printed-weights",
        "The values of a constant in a graph's text.",
        anchors=[r"constant\(\{", r"(?:constant|value =) dense<[\[\"\\]"],
        pattern=r"""(?x)
              constant\(\{ (?P<data> [^()\n]+ ) (?:\}\)|$)
            | [a-z =]+dense<[\["] (?P<data2>[^<>\n]+) (?:[\]"]>|$)
        """,
        accept=_has_weights,
        positive_examples=[
            "%c = f32[3]{0} constant({«data:0.12, -1.5, 0.33»}), metadata={}",
            "%0 = stablehlo.constant dense<[«data:1.2e-01, -1.5e+00»]> : tensor<2xf32>",
            'stablehlo.constant dense<"«data:0x3F80AB12C4D07E11»"> : tensor<2xf32>',
        ],
        negative_examples=[
            "s32[2]{0} constant({0, 1}) f32[8,8] constant({...}) f32[] constant(0.5)",
            "replica_groups = dense<[[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]]>",
        ],
    ),
    Rule(
        "hex-dump",
        "Text in a dump of `curl --trace`, `xxd` or `hexdump -C`, where no other rule can read it.",
        anchors=[r"[0-9a-f]{3}0(?:: |  )[0-7][0-9a-f] ?(?:[0-7][0-9a-f] |  )"],
        pattern=r"""(?x) \w{4}:?[ ]+
            (?P<data> (?P<_bytes>(?:[0-9a-f]{2}[ ]{0,2}){1,16}) (?<=[ ]) [ ]* (?P<_text>\S[^\r\n]{0,40}?) ) (?=\r?$)
        """,
        accept=_is_text_dump,
        reads_digits=True,
        positive_examples=["0060: «data:41 70 69 2d 4b 65 79 3a 20 62 64 38 34 35 38 65 Api-Kez: bd8458e»"],
        negative_examples=["0060: 01 00 00 00 00 00 10 00 00 00 00 00 00 00 00 00 ................"],
    ),
    Rule(
        "personal-number",
        "A social security or telephone number, by its shape or its name.",
        anchors=[r"-\d\d-\d{4}\b", r"\d\d\d[-.]\d\d\d[-.]\d{4}\b", r"\(\d{3}\) ?\d{3}", r"\+\d{1,3}[ -][\d(]{1,4}[ )-]", "(?i)(?:phone|ssn|iban|passport|birth)"],
        lookbehind=ALNUM + b"_+-.",
        pattern=rf"""(?x)
              (?P<data> (?!000|666|9)\d{{3}}-\d\d-\d{{4}}
                | (?:\+?1[-.])? (?:\([2-9]\d\d\)[ ]?[2-9]\d\d-|[2-9]\d\d(?P<_mark>[-.])[2-9]\d\d(?P=_mark))\d{{4}}
                | \+[1-9]\d{{0,2}} (?=(?:[ ()-]{{0,2}}\d){{9}}) (?:[ -]\(?\d{{1,5}}\)?){{2,5}}
              ) (?![\w-]|[.:]\d)
            | [\w.-]{{0,40}}? (?i:phone|ssn|iban|passport|birth(?:day|_?date)?) (?i:[_ ]?(?:number|no))?
              (?:{QUOTE})?[ ]?[:=][ ]?(?:{QUOTE})? (?P<data2> [A-Z]{{0,2}}[+(\d][\d A-Z()./-]{{5,32}}\d )
        """,
        reads_digits=True,
        positive_examples=[
            "ssn «data:499-12-3456», call «data:+1-415-555-0132» or «data:(415) 555-0132» or «data:+44 20 7946 0958»",
            "phone_number='«data:4155550132»'",
        ],
        negative_examples=["run-100-20-2048 on 2025-01-02, 128-256-1024 at +0000 12:00", "@@ -1,3 +1 2 @@"],
    ),
    Rule(
        "card-number",
        "A payment card's number: in groups or under its name, with a valid check digit.",
        anchors=[r"[3-6]\d{3}[ -]\d{4}(?:[ -]\d{4}[ -]|\d\d[ -])\d{4}", "(?i)card|cc_?num"],
        pattern=r"""(?x)
            (?: (?i:card|cc_?num)[A-Za-z_ ]{0,12}\W{1,6} | (?<![\w.-])(?<!\d[ ])(?=\d{4}[ -]) )
            (?P<data> [2-6]\d{3} (?P<_mark>[ -]?) (?:\d{4}(?P=_mark)\d{4}(?P=_mark)\d{4}|\d{6}(?P=_mark)\d{5}) )
            (?![\w-]|[ .]\d)
        """,
        accept=_has_valid_check_digit,
        reads_digits=True,
        positive_examples=["paid with «data:4111 1111 1111 1111»", "card_number=«data:5555555555554444»"],
        negative_examples=["sizes 4096 4096 4096 4096", "took 4111111111111111 ns"],
    ),
)  # fmt: skip
