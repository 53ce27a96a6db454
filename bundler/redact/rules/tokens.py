"""Rules for credentials that are detected by their format."""

from bundler.model.regex import LazyRegex
from bundler.redact.rules.randomness import has_random_substring
from bundler.redact.rules.rule import ALNUM, WORD_START, Match, Rule
from bundler.redact.rules.values import is_random_value

_PREFIXES = (
    # code hosts
    "gh[pousr]_ github_pat_ glpat- glrt- gldt- glptt- glcbt- gloas- glft- glsoat- GR1348941 "
    "ATBB ATATT3 ATCTT3 "
    # model providers and experiment trackers
    r"gsk_ xai- pplx- nvapi- AIza GOCSPX- ya29\. wandb_v1_ lsv2_ tgp_v1_ pcsk_ tvly- "
    "bedrock-api-key- KGAT_ "
    # chat, package, payment and cloud services
    r"xox[abeprs]- xapp- pypi-Ag npm_ dckr_pat_ [rs]k_live_ [rs]k_test_ whsec_ SG\. hv[sb]\. "
    "do[opr]_v1_ glsa_ shpat_ tskey- sntrys_ lin_api_ AKCp cmVmdGtu AGE-SECRET-KEY- pul- rpa_"
)


_ANY_PREFIX = LazyRegex(rf"sk-|hf_[A-Za-z]{{5}}|eyJ|{_PREFIXES.replace(' ', '|')}".encode())


def _has_token_body(match: Match) -> bool:
    """Return whether the text after the service prefix in `match` is a token.

    After a distinctive prefix, anything but a snake_case or kebab-case name is a token.
    """
    body = match["_body"]
    return is_random_value(body) or not (body.islower() or body.isupper())


def _is_elided_token(match: Match) -> bool:
    text = match["_head"] + match["_tail"]
    if text.islower() or text.isupper() or text.startswith(b"_Z"):
        return False
    return bool(_ANY_PREFIX.match(text) and b"_" not in text[-4:]) or has_random_substring(text)


RULES = (
    Rule(
        "aws-key-id",
        "The id of an AWS access key, role or user.",
        anchors=["AKIA", "ASIA", "ABIA", "ACCA", "AROA", "AIDA"],
        pattern=r"(?P<secret>A[A-Z]{3}[A-Z0-9]{16,17})(?![A-Z0-9])",
        positive_examples=["using «AKIA{U16}» for upload", "scope «ASIA{U16}»%2F20260101"],
        negative_examples=["ASIAN_LANGUAGES_ENABLED=1", "ASIA-PACIFIC"],
    ),
    Rule(
        "aws-key-pair",
        "An AWS secret key that follows its id.",
        anchors=["AKIA", "ASIA"],
        pattern=r"""(?x)
            [A-Z0-9]{20} (?!%2F|/\d{8}/)  # the id, unless it starts a signature's scope
            (?: [^\n]{0,140}? | [^\n]{0,60}\n[^\n]{0,80}? )  # on this line or the next
            (?<![\w/+.]) (?P<secret>[A-Za-z0-9/+]{40}) (?![\w/+])
        """,
        accept=lambda match: is_random_value(match["secret"]) and not match["secret"].islower(),
        context_lines=1,
        positive_examples=["«AKIA{U16}»,«{a19}/{a20}»", "Client('«AKIA{U16}»', '«{a40}»')"],
        negative_examples=["ASIA {x40}"],
    ),
    Rule(
        "encoded-credential",
        "A session token, PEM file or Docker login, known by how its base64 starts.",
        anchors=["IQoJb3JpZ2lu", "FwoGZXIvYXdz", "FQoGZXIvYXdz", "ABSKQmVk", "LS0tLS1CRUdJTi",
                 "eyJhdXRocyI6", "ewoJImF1dGhz"],
        pattern=r"(?P<secret>[A-Za-z0-9/+%]{40,16000}={0,2})",
        positive_examples=["session «IQoJb3JpZ2lu{a90}/{a90}==» ends", "tls: «LS0tLS1CRUdJTi{a200}»",
               ".dockerconfigjson: «eyJhdXRocyI6{a90}»"],
        negative_examples=["IQoJb3JpZ2lu is how they start"],
    ),
    Rule(
        "hugging-face-token",
        "A Hugging Face token.",
        anchors=["hf_", "api_org_"],
        pattern=r"(?P<secret>(?:hf_(?:oauth_|jwt_)?|api_org_)[A-Za-z0-9]{28,400})",
        positive_examples=["login with «hf_{a34}».", r"'line\n«hf_{a34}»'", "\x1b[32m«hf_{a34}»\x1b[0m"],
        negative_examples=["hf_hub_download(repo_id)", "hf_pretrained_model_name_or_path_override"],
    ),
    Rule(
        "service-token",
        "A token that starts with its service's prefix.",
        anchors=_PREFIXES.split(),
        pattern=rf"(?P<secret>(?:{_PREFIXES.replace(' ', '|')})(?P<_body>[\w-]{{16,4000}}(?:\.[\w-]{{16,4000}}){{0,3}}))",
        accept=_has_token_body,
        positive_examples=[
            "«ghp_{a36}»", "«github_pat_{a22}_{a59}»", "clone with «glpat-{a20}» failed",
            "«AIza{a35}»", "«gsk_{a52}»", "«wandb_v1_{a27}_{a49}»",
            "«xoxb-1234567890-1234567890-{a24}»", "«npm_{a36}»", "«SG.{a22}.{a43}»",
        ],
        negative_examples=[
            "highp_precision_matmul_enabled", "github_pat_is_not_configured",
            "xai-org/grok-1-checkpoint-shards", "pplx-70b-online-chat-model",
            "npm_config_registry_override=1", "MSG.serialize_to_string_fast",
        ],
    ),
    Rule(
        "short-prefix-key",
        "A key whose prefix is so short that the rest must look random.",
        anchors=["sk-", "sk_", "r8_", "fw_", "dapi"],
        pattern=rf"{WORD_START}(?P<secret>(?:sk[-_]|r8_|fw_|dapi)[\w-]{{20,400}})",
        accept=lambda match: is_random_value(match["secret"]),
        positive_examples=["«sk-{a48}»", "«sk-ant-api03-{a40}_{a40}-{a12}»", "«r8_{a37}»", "«dapi{x32}»"],
        negative_examples=["task-{x32}", "sk-learn-compatible-estimator", "disk_{x32}"],
    ),
    Rule(
        "elided-token",
        "Both ends of a token whose middle pytest, pydantic or a logger left out.",
        anchors=[r"[A-Za-z0-9](?:\.\.\.|\xe2\x80\xa6)[\w+/-]{4}"],
        lookbehind=ALNUM + b"_-+/",
        pattern=r"(?P<secret>(?P<_head>[\w+/-]{4,96})(?:\.\.\.|…)(?P<_tail>[\w+/-]{4,96}={0,2}))",
        accept=_is_elided_token,
        positive_examples=["assert '«sk-proj-{a4}...{a13}»' == 'x'", "input_value='«{a22}...{a22}»'"],
        negative_examples=["Compiling...Done assert 'NeuronLlama...ForCausalLM' == '{x8}...{x8}'", "'hf_hub_down...from_cache'"],
    ),
    Rule(
        "jwt",
        "A JSON Web Token.",
        anchors=["eyJ"],
        pattern=rf"{WORD_START}(?P<secret>eyJ[\w-]{{8,8000}}={{0,2}}(?:\.[\w-]{{0,8000}}){{1,3}}\.?[\w-]{{8,8000}})",
        positive_examples=["got «eyJ{a30}.eyJ{a60}.{a43}» back.", "«eyJ{a30}.eyJ{a60}»"],
        negative_examples=['backend_config="eyJ{a60}"'],
    ),
    Rule(
        "webhook",
        "The secret path of a webhook's URL.",
        anchors=[r"hooks\.slack\.com/", "/api/webhooks/", "/webhookb2/", r"hooks\.chime\.aws/",
                 r"hooks\.zapier\.com/", "/bot/v2/hook/", r"hc-ping\.com/"],
        pattern=r"""(?x)
            (?: [\w.]+/(?:services/|workflows/|triggers/)?  # after the host in the anchor
              | /api/webhooks/ | /webhookb2/ | /bot/v2/hook/
            ) (?P<secret>[\w/@-]{16,400})
        """,
        positive_examples=[
            "POST https://hooks.slack.com/services/«T{U8}/B{U8}/{a24}» 200",
            "https://discord.com/api/webhooks/«123456789012345678/{a68}»",
        ],
        negative_examples=["https://hooks.slack.com/services/..."],
    ),
    Rule(
        "chat-bot-token",
        "A Telegram bot's token.",
        anchors=[":AA"],
        lookbehind=ALNUM,
        pattern=r"(?:bot)?(?P<secret>\d{8,11}:AA[\w-]{30,40})",
        positive_examples=["https://api.telegram.org/bot«123456789:AA{a33}»/sendMessage"],
        negative_examples=["12345678:AAPL"],
    ),
    Rule(
        "password-hash",
        "A password's hash, as in /etc/shadow or .htpasswd.",
        anchors=[r"\$2[aby]\$", r"\$[156y]\$", r"\$argon2", r"\$apr1\$"],
        pattern=r"(?P<secret>\$\w{1,8}\$[\w./$=,+]{24,200})",
        positive_examples=["admin:«$2b$12${a53}»"],
        negative_examples=["awk '{print $1$2}'"],
    ),
)  # fmt: skip
