"""Rules for credentials that are detected by their position in a URL, header or login command."""

import re
from collections.abc import Iterator, Sequence

from bundler.model.regex import LazyRegex
from bundler.redact.rules.rule import (
    KEY_VALUE_SEPARATOR,
    NEARBY_LINES,
    QUOTE,
    URL_AT,
    URL_PASSWORD,
    WORD_START,
    Match,
    Rule,
    RuleMatch,
)
from bundler.redact.rules.values import (
    count_continuation_lines,
    find_value,
    is_placeholder,
    is_random_value,
)

_REST_OF_COMMAND = r"(?:[^\n|;&]|\\\r?\n){0,400}?"
_PASSWORD_READER_COMMAND = LazyRegex(rb"\+ .*(?:-stdin|--with-token|sudo -S|chpasswd|kinit)")
_ECHO = r"(?:echo(?:[ ]-n)?|printf(?:[ ]\S{0,2}%s\S{0,3})?)[ ]"
_ARGUMENT_SEPARATOR = rf"(?:{QUOTE},[ ]?|(?:[ \t]|\\\r?\n){{1,40}})"


class CommandRule(Rule):
    """Matches the text before a credential with `pattern`, then parses the credential as a shell
    word.
    """

    def count_context_lines(self, line: bytes, start: int) -> int:
        return count_continuation_lines(line)

    def find_matches(self, data: bytes, starts: Sequence[int]) -> Iterator[RuleMatch]:
        for start in starts:
            if prefix_match := self._pattern.match(data, start):
                value_start, value_end = find_value(data, prefix_match.end())
                value = data[value_start:value_end]
                is_flag = re.fullmatch(rb"--?[a-z][a-z-]*(?:=.*)?", value)
                if not is_flag and not is_placeholder(value):
                    yield value_start, value_end, "secret"


class RandomArgumentRule(CommandRule):
    """Matches only random text, for an argument that may also be a host name or a word."""

    def find_matches(self, data: bytes, starts: Sequence[int]) -> Iterator[RuleMatch]:
        for value_start, value_end, category in super().find_matches(data, starts):
            if is_random_value(data[value_start:value_end]):
                yield value_start, value_end, category


def _has_literal_secret(match: Match) -> bool:
    return not is_placeholder(match["secret"] or match["secret2"])


def _has_random_secret(match: Match) -> bool:
    return is_random_value(match["secret"] or match["secret2"])


def _is_piped_to_login(match: Match) -> bool:
    data = match.string
    start, end = match.span()
    previous_lines = data[max(start - 400, 0) : start].split(b"\n")[-2:-1]
    next_lines = data[end : end + 400].split(b"\n")[1:2]
    return _has_literal_secret(match) and any(
        map(_PASSWORD_READER_COMMAND.search, previous_lines + next_lines)
    )


def _is_in_create_secret_command(match: Match) -> bool:
    before = match.string[max(match.start() - 2000, 0) : match.start()]
    return _has_literal_secret(match) and b"create secret" in before


def _is_header_value(match: Match) -> bool:
    value = match["secret"]
    return _has_literal_secret(match) and (
        is_random_value(value) or bool(match["_scheme"]) or len(value) >= 20
    )


# A log may contain a million signatures, one per request, so they are not propagated.
SIGNATURE_RULE = Rule(
    "url-signature",
    "The signature of a URL or a request.",
    anchors=["(?i)signature(?:=|%3D)"],
    pattern=r"\w{9}(?:=|%3D)(?P<secret>[0-9a-f]{32,8000}\b|(?=[\w%+/=~.-]{0,40}[A-Z])(?:(?!%26)[\w%+/=~.-]){20,8000})",
    positive_examples=["?X-Amz-Expires=3600&X-Amz-Signature=«{x64}»&x-id=PutObject"],
    negative_examples=["signature=serving_default_for_all_inputs"],
)  # fmt: skip

RULES = (
    Rule(
        "url-password",
        "The user and password in a URL.",
        anchors=["://", r":\\/\\/", "%3A%2F%2F"],
        pattern=rf"""(?x)
              (?:://|:\\/\\/) (?P<user>[\w.%+@-]{{0,100}}) : (?P<secret>{URL_PASSWORD}) {URL_AT}
            | %3A%2F%2F [\w.-]{{0,100}} %3A (?P<secret2>(?:(?!%2F)[\w.%-]){{1,400}}?) %40  # inside another URL
        """,
        accept=lambda match: match["secret2"] or _has_literal_secret(match),
        positive_examples=[
            "postgresql://«user:wen»:«p@ss/w0rd»@localhost:5432/runs",
            "redis://:«{a20}»@localhost",
            "https://oauth2:«{a20}»@gitlab.com/a/b.git",
            "https://x-access-token:«{a20}»@github.com/a/b.git",
            "next=https%3A%2F%2Fgit%3A«{a12}»%40github.com",
        ],
        negative_examples=["https://git:${TOKEN}@github.com/a/b", "http://localhost:8080/a@b"],
    ),
    Rule(
        "url-token",
        "A token in the place of a URL's user, or in a conda channel's path.",
        anchors=["://", "/t/"],
        pattern=r"://(?P<secret>[\w.%~+-]{16,4000})(?::x-oauth-basic|:)?@|/t/(?P<secret2>[\w-]{20,200})/",
        accept=_has_random_secret,
        positive_examples=["https://«{x40}»@github.com/a/b.git", "https://conda.anaconda.org/t/«ac-{x8}-{x4}-{x4}-{x4}-{x12}»/ml/linux-64"],
        negative_examples=["ssh://git@github.com/a/b.git", "https://discuss.pytorch.org/t/error-when-compiling-the-model/12345"],
    ),
    Rule(
        "signed-url",
        "The key's scope, policy or one-time code in a URL's query.",
        anchors=["[?&;]sig=", "u0026sig=", "X-Amz-Credential=", "[?&]code=", "[?&]Policy="],
        pattern=r"[?&;]?[\w-]+?(?:=|%3D)(?P<secret>(?:(?!%26)[\w%+/=~.-]){12,8000})",
        accept=_has_random_secret,
        positive_examples=[
            r"?sv=1\u0026sig=«Zq7{a30}»",
            "?sv=2022-11-02&sig=«{a40}%3D» failed",
        ],
        negative_examples=["?code=not_found_on_server", "?X-Amz-SignedHeaders=host"],
    ),
    Rule(
        "authorization-header",
        "The value of an Authorization header.",
        anchors=["(?i)authorization"],
        pattern=rf"""(?x)
            (?i:authorization) (?:{QUOTE}\])? {KEY_VALUE_SEPARATOR} \[?
            (?P<_scheme>(?i:bearer|basic|token|api-?key|key|negotiate|ntlm|bot|oauth|splunk)[ ]+
              | [A-Z][\w-]{{1,20}}[ ](?=[\w.~+/=-]{{16}}) )?  # or any other, before a long word
            (?!AWS4-)  # its key id and signature have rules of their own
            (?P<secret>[\w.~+/=:%|!-]{{4,8000}})
        """,
        accept=_is_header_value,
        positive_examples=[
            'curl -H "Authorization: Bearer «swordfish»" -d @in.json',
            "{'Proxy-Authorization': 'Basic «{a6}==»'}",
            "(b'authorization', b'«{x40}»')",
        ],
        negative_examples=['"Authorization": f"Bearer {token}"', "authorization failed for this request"],
    ),
    Rule(
        "bearer-token",
        "Generated text after `Bearer` or `Basic`.",
        anchors=["(?i)bearer", "Basic "],
        pattern=r"\w{1,40}(?: |%20|[=:] ?)(?P<secret>[\w.~+/-]{12,8000}={0,2})",
        accept=_has_random_secret,
        positive_examples=["retrying with Bearer «{a30}»"],
        negative_examples=["Bearer authentication is required", "Basic InstructionSelection"],
    ),
    Rule(
        "cookie",
        "The value of a Cookie header, or a dict of cookies.",
        anchors=["(?i)cookie"],
        pattern=rf"""(?x)
            (?i:cookies?) {KEY_VALUE_SEPARATOR}
            (?P<secret> [\w.-]{{1,80}}=[^\s;]{{0,8000}}?
                (?:;[ ]?[\w.-]{{1,80}}(?:=[^\s;]{{0,8000}}?)?){{0,60}}  # further pairs and attributes
                (?=\\*["'](?!\w)|;?\s|;?$)
              | \{{["'][^\n}}]{{1,8000}}\}} )  # a dict
        """,
        positive_examples=[
            "Cookie: «sid={a20}; theme=dark»",
            "curl -H 'Set-Cookie: «a={a12}; Secure»' -v",
            "cookies=«{'sid': '{a20}'}»",
        ],
        negative_examples=["cookie: None", "cookiecutter template=base"],
    ),
    Rule(
        "netrc",
        "The login and password of a .netrc entry.",
        anchors=[r"login\s", r"machine\s"],
        pattern=r"""(?x)
            (?: machine[ \t]+\S{1,200}\s+(?=password)
              | login[ \t]+ (?P<user>[^\s-]\S{0,100}) \s+ (?:\S{0,40}[\]:|][ ]+)? )
            password[ \t]+ (?P<secret>"[^\n"]{1,400}"|\S{1,4000})
            (?=\s*$|\s+(?:machine|login|account))  # prose would go on
        """,
        accept=_has_literal_secret,
        context_lines=NEARBY_LINES,
        positive_examples=[
            "machine api.wandb.ai login user password «swordfish»",
            "machine github.com\n  login «user:wen»\n  password «{a12}»",
        ],
        negative_examples=["login with password was refused"],
    ),
    CommandRule(
        "login-command",
        "A password that is an argument of a well-known command or call.",
        anchors=["login", "sshpass", "mysql", "mariadb", "redis-cli", "mongo", "twine", "curl",
                 "wget", "configure set", "config set", "ENV ", "setenv ", "Auth\\(", "auth=", "7z", "zip ", "unrar", "alias set", "openssl"],
        pattern=rf"""(?x)
            {WORD_START} (?:
                (?:login|sshpass|mongo\w{{0,7}}|twine)\b {_REST_OF_COMMAND} [ \t'"]-p (?:=|{_ARGUMENT_SEPARATOR}|(?=\w))
              | (?:mysql\w{{0,6}}|mariadb|7z[az]?|unrar)\b {_REST_OF_COMMAND} [ ]-p(?=\S)  # only when joined to -p
              | curl\b {_REST_OF_COMMAND} [ ](?:-b|--cookie)[ ] (?=\S{{1,80}}=)
              | openssl\b {_REST_OF_COMMAND} [ ](?:-k[ ]|-pass(?:in|out)?[ ]pass:)
              | alias[ ]set[ ]\S{{1,80}}[ ]\S{{1,200}}[ ]\S{{1,200}}[ ]  # MinIO: name, URL, key id
              | login\( [^\n,]{{1,100}} ,[ ]?(?=["'])
              | redis-cli\b {_REST_OF_COMMAND} [ ]-a {_ARGUMENT_SEPARATOR}
              | (?:curl|wget)\b {_REST_OF_COMMAND} [ ](?:-[a-zA-Z]{{0,4}}u|--user|--proxy-user)[ =]? ["']?[^\s:]{{0,100}}:
              | (?:config(?:ure)?[ ]set(?:[ ]--?\w+){{0,2}}|ENV|setenv)[ ]  # a name and a value, with no `=`
                \S{{0,80}}(?i:secret_access_key|key_id|api.key|token|password|secret) [ ]+(?!=)
              | auth=\( [^\n,]{{1,100}} ,[ ]?(?=["']) )
            # These may end a longer word: HTTPBasicAuth, unzip.
            | Auth\( [^\n,]{{1,100}} ,[ ]?(?=["'])
            | zip (?:[ ]-\w{{1,4}}){{0,3}} [ ]-P[ ]
        """,
        positive_examples=[
            "docker login -u AWS -p «{a40}» public.ecr.aws",
            "['docker', 'login', '-u', 'AWS', '-p', '«{a20}»']",
            "sshpass -p '«two words»' ssh -p 22 localhost",
            "7z x -p«{a10}» data.7z; unzip -P «{a9}» data.zip",
            'smtp.login(sender, "«Autumn24!»")',
            "mc alias set local http://127.0.0.1:9000 «{U20}» «swordfish»",
            "curl -b '«session={a14}»' localhost; openssl enc -d -k «swordfish»",
            "mysql -u root -p«{a10}» runs",
            "curl -sS -u root:«{a10}» https://github.com",
            "aws configure set aws_secret_access_key «{a40}» --profile dev",
            "requests.get(url, auth=('root', '«swordfish»'))",
        ],
        negative_examples=["mysql -u root -p runs", "login ok; mkdir -p out", "aws configure set region us-west-2"],
    ),
    Rule(
        "store-key-id",
        "The access key in MinIO's `mc alias set`.",
        anchors=["alias set"],
        pattern=r"alias set \S{1,80} \S{1,200} (?P<secret>\w{12,200}) ",
        positive_examples=["mc alias set local http://127.0.0.1:9000 «{U20}» «swordfish»"],
        negative_examples=["mc alias set local http://127.0.0.1:9000 $ID $KEY"],
    ),
    Rule(
        "secret-literal",
        "A value given to `kubectl create secret`.",
        anchors=["--from-literal"],
        pattern=r"--from-literal[= ][\"']?[\w.-]{1,100}=[\"']?(?P<secret>(?<=[\"'])[^\n\"']{1,4000}|[^\s\"']{1,4000})",
        accept=_is_in_create_secret_command,
        context_lines=NEARBY_LINES,
        positive_examples=["kubectl create secret generic x --from-literal=hf=«swordfish» --from-literal=db='«a b»'"],
        negative_examples=["kubectl create configmap x --from-literal=mode=train"],
    ),
    CommandRule(
        "here-string",
        "A password given to a login command with `<<<`.",
        anchors=["-stdin", "--with-token", "sudo -S", "chpasswd"],
        pattern=r"[^\n<]{1,300}<<< ?",
        positive_examples=["gh auth login --with-token <<< «{x40}»"],
        negative_examples=['docker login --password-stdin <<< "$TOKEN"'],
    ),
    RandomArgumentRule(
        "login-key",
        "Generated text that is the argument of a `login` command or call.",
        anchors=["login"],
        pattern=rf"""(?x)
            login (?: \((?:key=)?
              | (?:{_ARGUMENT_SEPARATOR}(?:{QUOTE})?--(?:host[= ]\S{{1,200}}|[a-z-]{{1,30}})){{0,4}}  # options
                {_ARGUMENT_SEPARATOR} )
        """,
        positive_examples=["wandb login --relogin «{x40}»", 'login("«{a30}»")', "['wandb', 'login', '«{x40}»']"],
        negative_examples=["run `wandb login` first", "Last login: Mon Jan 5", "docker login public.ecr.aws"],
    ),
    Rule(
        "piped-password",
        "A password that is echoed into a login command.",
        anchors=["echo ", "printf "],
        pattern=rf"""(?x)
            {_ECHO} ["']? (?P<secret>[^\n|]{{1,4000}}?) ["']? [ ]?\|
            [^\n]{{0,200}}? (?:-stdin|--with-token|\blogin\b|sudo[ ]-S|chpasswd)
        """,
        accept=_has_literal_secret,
        positive_examples=["echo '«swordfish»' | docker login -u AWS --password-stdin"],
        negative_examples=['echo "$PASSWORD" | docker login --password-stdin', "echo done | tee log"],
    ),
    Rule(
        "traced-pipe",
        "An echoed password under `set -x`, which prints a pipe's commands one to a line, in either order.",
        anchors=[r"\+ (?:echo|printf) "],
        pattern=rf"\+ {_ECHO}(?:'(?P<secret>[^\n' ]{{1,4000}})'|(?P<secret2>\S{{1,4000}}))\r?$",
        accept=_is_piped_to_login,
        context_lines=NEARBY_LINES,
        positive_examples=[
            "+ echo «{a20}»\n+ docker login -u AWS --password-stdin",
            "+ gh auth login --with-token\n+ echo '«pa55!word»'\n+ ls",
        ],
        negative_examples=["+ echo done\n+ ls", "+ echo 'Logging in now'\n+ docker login --password-stdin"],
    ),
    Rule(
        "pin",
        "A PIN or a one-time code.",
        anchors=[r"(?i)(?:\b|_)(?:pin|t?otp|mfa)(?:[_-]?code)?[\"'\\]{0,4} ?[=: ]", "--token-code"],
        pattern=rf"(?<!cpu)(?<!core)[\w-]+{KEY_VALUE_SEPARATOR}(?P<secret>\d{{4,12}})(?![\w-]|[.,]\d| ?[KMG]i?B| (?:bytes|pages))",
        accept=lambda match: not re.match(rb"pin \d", match[0]) or match.string.endswith(b"--", 0, match.start()),
        positive_examples=["PIN=«483920» {'card_pin': '«0417»'}", "aws sts get-session-token --token-code «204817»"],
        negative_examples=["pin_memory=True pin=1 cpu_pin=1024", "failed to pin 4096 buffers"],
    ),
    Rule(
        "request-signature",
        "The signature in botocore's debug log, or in S3's refusal.",
        anchors=["Signature:", "SignatureProvided"],
        pattern=r"Signature(?::\s{1,40}|Provided\W{1,6})(?P<secret>[0-9a-f]{64}|[\w+/]{27}=)(?!\w)",
        context_lines=NEARBY_LINES,
        positive_examples=["botocore.auth [DEBUG] Signature:\n«{x64}»"],
        negative_examples=["Signature: (f32[8]) -> f32[8]"],
    ),
)  # fmt: skip
