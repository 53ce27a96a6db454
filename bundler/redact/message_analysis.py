"""Find the private names and fields in a line's messages, according to who printed them."""

import errno
import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from http import HTTPStatus
from typing import NamedTuple

from bundler.logs.decoded_text import DecodedText, JoinedText
from bundler.logs.decoder import Message, parse_json_record, split_escaped_messages
from bundler.logs.escapes import flatten_string_escapes
from bundler.logs.spans import Span
from bundler.logs.tracebacks import HEADING, Layout, iter_source_lines, parse_frames
from bundler.model.identities import PSEUDONYM_PATTERN
from bundler.model.regex import LazyRegex
from bundler.model.text_kinds import TextKind
from bundler.redact.detections import FIELD_RULE, HEX_RULE, NAME_RULE, Detection
from bundler.redact.fields.classifier import MASK, PATH_MASK, PERSONAL_MASK, PrivateField
from bundler.redact.fields.code import iter_private_code_fields
from bundler.redact.fields.compounds import iter_compound_names
from bundler.redact.fields.hexadecimal import HEX_ID, iter_private_hex_ids
from bundler.redact.fields.interpolation import MessageFormats
from bundler.redact.fields.labels import mentions_metric
from bundler.redact.fields.numbers import NUMBER_LIST, is_data_list
from bundler.redact.fields.policy import find_private_fields
from bundler.redact.fields.resources import iter_resource_names, iter_test_parameters
from bundler.redact.names.classifier import (
    classify_path,
    find_private_words_in_code,
    find_unfamiliar_words,
    is_public_file,
)
from bundler.redact.names.paths import iter_paths
from bundler.redact.names.propagation import iter_distinctive_names
from bundler.redact.names.rules import PACKAGE_RULE
from bundler.redact.options import RedactionOptions
from bundler.redact.origin import Origin, classify_origin, find_toolchain_text, has_prompt
from bundler.redact.rules.rule import Category
from bundler.redact.vocabulary import PUBLIC_MODEL_NAMES
from bundler.vocabulary.words import is_model_family, is_public_package, iter_words

REPLACEMENT = LazyRegex(
    rf"\[REDACTED[\w ]{{0,30}}\]|\[neuron-bundle: [^\]]*\]|{PSEUDONYM_PATTERN}".encode()
)
_MAY_HAVE_REPLACEMENT = LazyRegex(rb"\[(?:REDACTED|neuron-bundle)|-[0-9a-f]{8}")
_SYMBOL = LazyRegex(
    rb"(?:\xe2[\x80-\xbf]|\xc2|\xef\xb8|\xf0\x9f[\x80-\xbf])[\x80-\xbf]|\xc3[\x97\xb7]"
    rb"|(?<![\x80-\xbf])[\xce\xcf][\x80-\xbf](?![\x80-\xff])"  # a single Greek letter
)
_VERTICAL_BORDERS = ("│".encode(), "┃".encode(), "║".encode())
_PACKAGE_MENTION = LazyRegex(
    rb"""(?x) (?: (?:odule[ ]named|odule|import|from|install(?:[ ]the)?|[Pp]ackage|requires|named)[ ]+['"`]?
      (?P<name>[A-Za-z][\w-]*)
    | (?<![\w./-]) (?P<name2>[A-Za-z][\w-]*+) (?=\.[A-Za-z_\x01]|://|[ :=<>~]{1,40}v?\d+\.\d) )"""
)
_LISTED_FILE_SIZE = LazyRegex(
    rb"\s*[-dl][-rwxsStT]{9}[.+@]? +\d+ \S+ +\S+ +(?P<size>\d+) "
)  # `ls -l`
# The constant parts of a default `repr`, an operator in a public namespace, a log level, the
# status of a check or an HTTP error, and the severity of a compiler's diagnostic.
_PUBLIC_CODE = LazyRegex(
    rb"(?<=<)(?:function|bound method|built-in method) |(?: object)? at 0x[0-9a-f]+(?=>)|\b(?:aten|prims?|xla|vllm|c10d)::\w+"
    rb"|\bOK\b|(?<=\d: )note(?=: )"
    rb"|(?<=^\[)I(?= \d{4}-)|(?:(?<=\b\d{3} )|(?<=\d{3}, message=')|(?<=\d{3} \w{6} Error: ))(?:%b)\b"
    % b"|".join(re.escape(status.phrase.encode()) for status in HTTPStatus if status >= 400)
)
_ERRNO_NAME = LazyRegex(rf"(?<![\w.-])(?:{'|'.join(errno.errorcode.values())})(?![\w-])".encode())
_METRIC_ABBREVIATION = LazyRegex(rb"(?<=[|,] )[b-df-hj-np-tv-xz]{2,3}(?=:? \d\.\d+ *(?:[|,]|$))")
_QUOTED_WORD = LazyRegex(rb"""(?<=['"])([a-z]+)[\d_]*(?=['"][,\]])""")
_EXCEPTION_TYPE = LazyRegex(rb"\s*_?(?P<root>\w++)[\w.]*\.[A-Z]\w+(?=:)")
_PREFIX_NAME = LazyRegex(rb"[A-Za-z][\w.-]*")
_SOURCE_SIGN = LazyRegex(
    rb"[(\[=.:^~#]|^\W*\d*\s*(?:return|raise|import|from|yield|await|del|assert|pass)\b|^\W*\d*\W*$"
)
_ROW_BYTES = 200
_REPLACED_MASK = b"\x04"
_HEADING = HEADING.encode()


class SourceRole(Enum):
    """Whose source code a line is, according to the frame that quotes it."""

    USER = auto()
    LIBRARY = auto()


class NameAnalysis(NamedTuple):
    """The names and fields of a line. All offsets are in its source bytes."""

    origin: Origin
    detections: tuple[Detection, ...] = ()
    learned_names: tuple[bytes, ...] = ()  # these are redacted in other lines too
    public_spans: tuple[Span, ...] = ()  # no name from another line is redacted in these


class NamedWord(NamedTuple):
    """A private word in the match of a name rule, and what identifies it in other lines."""

    detection: Detection
    distinctive_names: tuple[bytes, ...]


class MessageAnalyser:
    """Applies the policy of each origin to one kind of text."""

    def __init__(self, kind: TextKind, options: RedactionOptions, formats: MessageFormats) -> None:
        self._kind = kind
        self._formats = formats
        self._applies_fields = not options.keep_output
        words = {word for name in options.keep_words for word in (name, *iter_words(name))}
        alternatives = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
        self._kept_words = re.compile(f"(?i){alternatives}".encode()) if alternatives else None

    def analyse(
        self,
        messages: list[Message],
        detections: Sequence[Detection],
        named_words: Sequence[NamedWord],
        role: SourceRole | None = None,
    ) -> NameAnalysis:
        """Analyse the `messages` of one line.

        `detections` are its credentials and identities, and `named_words` the matches of the name
        rules. `role` is given if a frame in another line quotes it.
        """
        if self._kind is TextKind.TYPED:
            return NameAnalysis(Origin.USER)
        result = _Accumulator(detections, self._kept_words)
        segments = list(self._iter_segments(messages))
        roles = _find_source_roles(segments) if len(segments) > 1 else {}
        origins = [
            self._analyse_segment(result, segment, roles.get(index, role), is_first=not index)
            for index, segment in enumerate(segments)
        ]
        origin = max(origins, key=lambda origin: origin.value)
        for detection, names in named_words:
            if origin is not Origin.TOOLCHAIN or detection.rule == PACKAGE_RULE:
                result.detections.append(detection._replace(rule=NAME_RULE))
                result.learned_names += () if origin is Origin.TOOLCHAIN else names
        return result.build(origin)

    def _iter_segments(self, messages: list[Message]) -> Iterator[Message]:
        """Yield messages that cover all the text of `messages`, with JSON records opened."""
        for message in messages:
            line, start, end, _ = message
            record = parse_json_record(message)
            if record and record.messages:
                inner = [*self._iter_segments(record.messages), record.envelope]
            elif (inner := split_escaped_messages(message)) and not self._is_quoted_log(inner):
                inner = []
            if inner:
                yield message._replace(end=start)
            yield from inner or [message]
            if end < len(line.data):
                yield Message(line.slice(end, len(line.data)), 0, len(line.data) - end)

    def _is_quoted_log(self, messages: list[Message]) -> bool:
        """Return whether the escaped `messages` are lines of a log, and not one string of data."""
        if self._kind not in (TextKind.OUTPUT, TextKind.MESSAGE):
            return True
        return not has_prompt(messages[0].body) and any(
            _HEADING in message.body
            or parse_frames(message.body)
            or find_toolchain_text(message.body)
            or classify_origin(message.line.data[: message.start], message.body) is not Origin.USER
            for message in messages[1:]
        )

    def _analyse_segment(
        self, result: _Accumulator, message: Message, role: SourceRole | None, *, is_first: bool
    ) -> Origin:
        if self._kind is TextKind.NAME:
            segment = _Segment(result, message.line)
            segment.add_names(classify_path(segment.get_unbroken_text()).private_spans)
            return Origin.USER
        body = message.body
        origin = classify_origin(message.prefix, body)
        if message.start and origin is not Origin.TOOLCHAIN:
            self._analyse_prefix(_Segment(result, message.line.slice(0, message.start)))
        if not body.strip():
            return origin if message.start else Origin.TOOLCHAIN
        is_plain = origin is Origin.TOOLCHAIN or self._kind is TextKind.PLAIN
        segment = _Segment(result, flatten_string_escapes(message.slice_body()))
        if not is_plain:
            segment.add_hex_ids(message.prefix)
        has_frame = segment.add_frames()
        segment.add_paths(is_toolchain=origin is Origin.TOOLCHAIN)
        if role is SourceRole.LIBRARY and _SOURCE_SIGN.search(body):
            return Origin.LIBRARY
        if role is SourceRole.USER or (self._kind is TextKind.COMMAND and not is_plain):
            segment.add_code_fields(is_command=role is None, has_fields=self._applies_fields)
            return Origin.USER
        if origin is Origin.USER and (has_frame or (is_first and self._kind is TextKind.MESSAGE)):
            origin = Origin.LIBRARY
        if self._applies_fields and not is_plain:
            segment.add_fields(self._formats, is_message=origin is Origin.LIBRARY)
        return origin

    def _analyse_prefix(self, segment: _Segment) -> None:
        """Find the names of loggers, actors and pods."""
        segment.add_paths(is_toolchain=False)
        for name in _PREFIX_NAME.finditer(segment.get_text()):
            if not is_public_package(name[0].partition(b".")[0].decode()) or b"." not in name[0]:
                spans = find_unfamiliar_words(name[0])
                segment.add_names(_shift_spans(spans, name.start()), is_learned=False)


def iter_named_words(reading: JoinedText, span: Span, rule: str) -> Iterator[NamedWord]:
    """Yield the private words at `span` of `reading`, where the name rule `rule` matched."""
    value = _mask_replacements(_mask_symbols(reading.data[slice(*span)]), b"_")
    for start, end in _shift_spans(classify_path(value).private_spans, span[0]):
        names = tuple(iter_distinctive_names(reading.data, start, end))
        for _, source_span in reading.map_to_sources((start, end)):
            yield NamedWord(Detection(*source_span, "name", rule, reading.data[start:end]), names)


def get_source_role(file: bytes) -> SourceRole:
    """Return the role of the lines that a frame in `file` quotes."""
    return SourceRole.LIBRARY if is_public_file(file) else SourceRole.USER


def _find_source_roles(messages: list[Message]) -> dict[int, SourceRole]:
    roles: dict[int, SourceRole] = {}
    bodies = [message.body for message in messages]
    for index, body in enumerate(bodies):
        for frame in parse_frames(body)[:1]:
            is_above = frame.layout is Layout.PYTEST_LONG
            indexes = range(index - 1, -1, -1) if is_above else range(index + 1, len(bodies))
            lines = ((other, bodies[other]) for other in indexes)
            roles |= dict.fromkeys(
                iter_source_lines(frame, body, lines), get_source_role(frame.file)
            )
    return roles


def _shift_spans(spans: Iterable[Span], offset: int) -> list[Span]:
    return [(start + offset, end + offset) for start, end in spans]


class _Accumulator:
    """The results for one line so far."""

    def __init__(
        self, detections: Sequence[Detection], kept_words: re.Pattern[bytes] | None
    ) -> None:
        self.rule_detections = detections
        self.kept_words = kept_words
        self.detections: list[Detection] = []
        self.learned_names: list[bytes] = []
        self.public_spans: list[Span] = []

    def build(self, origin: Origin) -> NameAnalysis:
        return NameAnalysis(
            origin, tuple(self.detections), tuple(self.learned_names), tuple(self.public_spans)
        )


class _Segment:
    """A prefix or a body. Each step masks what it has classified, and later steps skip that."""

    def __init__(self, result: _Accumulator, text: DecodedText) -> None:
        self._result = result
        self._text = text
        self._masked = bytearray(_mask_replacements(_mask_symbols(text.data), _REPLACED_MASK))

    def get_text(self) -> bytes:
        return bytes(self._masked).replace(_REPLACED_MASK, MASK)

    def get_unbroken_text(self) -> bytes:
        """Return the text with `_` for what was replaced, so that a path stays in one piece."""
        return bytes(self._masked).replace(_REPLACED_MASK, b"_")

    def add_names(self, spans: Iterable[Span], *, is_learned: bool = True) -> None:
        for start, end in spans:
            self._add(start, end, "name", NAME_RULE, is_learned=is_learned)

    def add_hex_ids(self, prefix: bytes) -> None:
        for start, end in iter_private_hex_ids(self.get_text(), prefix):
            self._add(start, end, "hex", HEX_RULE)

    def add_frames(self) -> bool:
        """Classify the function of each frame, and return whether there is a frame."""
        frames = parse_frames(self._text.data)
        for frame in frames:
            start, end = frame.function
            if not is_public_file(frame.file):
                spans = find_private_words_in_code(bytes(self._masked[start:end]))
                self.add_names(_shift_spans(spans, start))
            self._mask(start, end)
            if frame.file.startswith(b"<frozen "):
                self._masked[:] = self._masked.replace(frame.file, PATH_MASK * len(frame.file))
        return bool(frames)

    def add_paths(self, *, is_toolchain: bool) -> None:
        """Classify each path. The toolchain's own scopes and pass names only look like paths."""
        for path in iter_paths(self.get_unbroken_text()):
            if path.is_user_path or not is_toolchain:
                is_system = self._masked.startswith((b"/etc/", b"/run/"), path.start)
                self.add_names(path.private_spans, is_learned=not is_system)
            if path.public_start < path.end:
                span = self._text.map_to_source((path.public_start, path.end))
                self._result.public_spans.append(span)
            self._mask(path.start, path.end, PATH_MASK)

    def add_code_fields(self, *, is_command: bool, has_fields: bool) -> None:
        self._mask_known_text()
        for field in iter_private_code_fields(self.get_text(), is_command=is_command):
            if field.category == "name" or has_fields:
                self._add_field(field, NAME_RULE if field.category == "name" else FIELD_RULE)

    def add_fields(self, formats: MessageFormats, *, is_message: bool) -> None:
        if span := find_toolchain_text(self._text.data):
            self._mask(*span, PATH_MASK)
        self._mask_known_text()
        for match in HEX_ID.finditer(self.get_text()):  # `add_hex_ids` left only public hashes
            self._mask(*match.span())
        for match in NUMBER_LIST.finditer(self.get_text()):
            if is_data_list(match):
                self._add(*match.span("numbers"), "data", FIELD_RULE)
            self._mask(*match.span("numbers"))
        text = self.get_text()
        for field in (
            *find_private_fields(text, is_message=is_message),
            *formats.iter_private_fields(self._text.data, text),
            *iter_resource_names(text),
            *iter_test_parameters(self._text.data),
        ):
            self._add_field(field, FIELD_RULE)
        for field in iter_compound_names(self.get_text()):
            self._add_field(field, FIELD_RULE)

    def _mask_known_text(self) -> None:
        """Mask the rules' matches, public packages, and the words that the user wants to keep."""
        data = self._text.data
        for detection in self._result.rule_detections:
            mask = PERSONAL_MASK if detection.category == "email" else MASK
            if detection.value in data:
                self._masked[:] = self._masked.replace(detection.value, mask * len(detection.value))
        if (error := _EXCEPTION_TYPE.match(data)) and is_public_package(error["root"].decode()):
            self._mask(*error.span())
            self._result.public_spans.append(self._text.map_to_source(error.span()))
        if listing := _LISTED_FILE_SIZE.match(data):
            self._mask(*listing.span("size"))
        for match in (*_PUBLIC_CODE.finditer(data), *_ERRNO_NAME.finditer(data)):
            self._masked[slice(*match.span())] = re.sub(rb"\S", MASK, match[0])
        for match in _METRIC_ABBREVIATION.finditer(data):
            if mentions_metric(data[max(match.start() - _ROW_BYTES, 0) : match.start()]):
                self._mask(*match.span())
        models = [word for word in _QUOTED_WORD.finditer(data) if _is_model_name(word[1])]
        for match in models if len(models) > 1 else ():  # one alone could be a code name
            self._mask(*match.span())
        for match in _PACKAGE_MENTION.finditer(self.get_text()):
            if is_public_package(match[match.lastindex or 0].decode()):
                self._mask(*match.span(match.lastindex or 0))
        for match in self._result.kept_words.finditer(data) if self._result.kept_words else ():
            self._mask(*match.span())

    def _add_field(self, field: PrivateField, rule: str) -> None:
        self._add(field.start, field.end, field.category, rule, is_learned=field.is_value)

    def _add(
        self, start: int, end: int, category: Category, rule: str, *, is_learned: bool = False
    ) -> None:
        data = self._text.data
        span = self._text.map_to_source((start, end))
        self._result.detections.append(Detection(*span, category, rule, data[start:end]))
        if is_learned:
            self._result.learned_names += iter_distinctive_names(data, start, end)
        self._mask(start, end, _REPLACED_MASK)

    def _mask(self, start: int, end: int, mask: bytes = MASK) -> None:
        self._masked[start:end] = mask * (end - start)


def _is_model_name(word: bytes) -> bool:
    return word in PUBLIC_MODEL_NAMES or is_model_family(word.decode())


def _mask_symbols(data: bytes) -> bytes:
    return data if data.isascii() else _SYMBOL.sub(_blank_symbol, data)


def _blank_symbol(symbol: re.Match[bytes]) -> bytes:
    return b" | " if symbol[0] in _VERTICAL_BORDERS else MASK * len(symbol[0])


def _mask_replacements(data: bytes, mask: bytes) -> bytes:
    if not _MAY_HAVE_REPLACEMENT.search(data):
        return data
    return REPLACEMENT.sub(lambda match: mask * len(match[0]), data)
