"""Long hexadecimal strings and UUIDs, which are keys unless their context shows a hash."""

from collections.abc import Iterator

from bundler.logs.spans import Span
from bundler.model.regex import LazyRegex

HEX_ID = LazyRegex(
    rb"""(?x) (?<![A-Za-z0-9])
    (?: [0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}
      | (?=\d*+[a-f])[0-9a-f]{16,}+ | (?=\d*+[A-F])[0-9A-F]{16,}+ | 0x[0-9a-fA-F]{20,}+
      | (?<=/)(?=\d*+[a-f])(?=[a-f]*+\d)[0-9a-f]{12,}+ )
    (?![A-Za-z0-9])"""
)
_PUBLIC_HASH_CONTEXT = LazyRegex(
    rb"""(?ix) (?: MODULE_(?:\w*[+_])? | \bami- | HEAD[ ]is[ ]now[ ]at[ ] | \+g? | \.git@ | (?:github|huggingface)\.\w+/\S+[/@]
    | (?:cache|workdir|snapshots|blobs|neuron\w*|nki\w*|torchinductor\w*|artifacts|pythonhosted)\S*[/_.-]
    | \b(?:commit|sha\d*|md5|digest|checksum|revision|rev|hash|etag|fingerprint|module[ _]key|cache[\w ]{0,20}key
        |build[ ]id|srcversion|neff_uuid)
      (?:[ _](?:id|hash|sha))? \W{1,6}
    | _(?:hash|sha\d*|commit|revision)\W{1,6} )$"""
)
_HASH_CONTEXT_BYTES = 200


def iter_private_hex_ids(text: bytes, prefix: bytes) -> Iterator[Span]:
    """Yield the long hexadecimal strings and UUIDs in `text` that are not shown to be hashes.

    `prefix` precedes `text` in its line, and may be a label such as `sha256: `.
    """
    for match in HEX_ID.finditer(text):
        before = text[max(match.start() - _HASH_CONTEXT_BYTES, 0) : match.start()]
        if not _PUBLIC_HASH_CONTEXT.search(before or prefix[-_HASH_CONTEXT_BYTES:]):
            yield match.span()
