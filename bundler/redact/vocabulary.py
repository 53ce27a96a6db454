"""Values that identify nobody, and words that are too common to redact at every occurrence."""

from bundler.model.identities import PSEUDONYM_PATTERN
from bundler.model.regex import LazyRegex
from bundler.redact.pseudonyms import REMOVED_CATEGORIES
from bundler.redact.rules.rule import Category
from bundler.vocabulary.words import is_public_word

TOP_LEVEL_DOMAINS = (
    "com|net|org|edu|gov|mil|int|info|biz|dev|app|cloud|tech|xyz|online|site|email|team|science"
    "|systems|company|internal|local|corp|lan|example|test|invalid|[a-z]{2}"
)


def _build_alternation(alternatives: str) -> str:
    return "(?:" + "|".join(alternatives.split()) + ")"


PUBLIC_DOMAINS = _build_alternation(
    r"github\.(?:com|io) githubusercontent\.com gitlab\.com bitbucket\.org huggingface\.co hf\.co "
    r"amazon\.com readthedocs(?:-hosted)?\.(?:com|io|org) pytorch\.org tensorflow\.org python\.org "
    r"pypi\.org pythonhosted\.org pypa\.io ubuntu\.com debian\.org anaconda\.(?:org|com) conda\.io "
    r"docker\.(?:com|io) ghcr\.io quay\.io nvcr\.io nvidia\.com ecr\.aws repost\.aws k8s\.io "
    r"kubernetes\.io wandb\.(?:ai|me) goo\.gle comet\.com openai\.com anthropic\.com google(?:apis)?\.com "
    r"slack\.com discord\.com telegram\.org vllm\.ai ray\.io jax\.dev openxla\.org llvm\.org "
    r"numpy\.org scipy\.org pydata\.org pydantic\.dev pytest\.org lightning\.ai arxiv\.org "
    r"apache\.org gnu\.org kernel\.org w3\.org stackoverflow\.com schedmd\.com open-mpi\.org "
    r"microsoft\.com datadoghq\.com wikipedia\.org mozilla\.org sqlalche\.me"
)
# AWS endpoints without a customer-specific label. Buckets and accounts have separate rules.
_AWS_SERVICE = r"""(?x:
    (?: (?:\w+\.repos\.neuron|[\w.-]+\.s3[\w.-]*|[\w-]+\.dkr\.ecr|fs-\w+\.\w+|(?:api\.|runtime\.)?[a-z0-9-]+) \. )?
    (?:[a-z]{2}-[a-z]+-\d\.)?  # the region
    amazonaws\.com )"""
_NULL_VALUES = "none|null|true|false|unknown|n/a|redacted"
_PUBLIC_VALUE_REGEXES: dict[Category, str] = {
    "user": _build_alternation(
        "root ubuntu ec2-user no-user nobody ssm-user sagemaker-user jovyan rocky centos "
        "ray conda model-server user username git aws oauth2? __token__ token x-access-token gitlab-ci-token "
        f"shared {_NULL_VALUES}"
    ),
    "host": rf"""(?x: (?:[\w-]+\.)*{PUBLIC_DOMAINS} | {_AWS_SERVICE} | (?:[a-z]+\.)?example\.(?:com|org|net)
        | localhost(?:\.localdomain)? | ip6-\w+ | host | hostname | cpu | {_NULL_VALUES}
        | str | int | bool | bytes | any | optional  # a type annotation
        | (?:x86_64|aarch64|arm64|amd64)(?:-\w+)*
        | [\d.]+ | (?:ip|ec2)(?:-\d+){{4}}\..*  # handled by the address rules
        | (?:[\w-]+\.)?(?:ec2|compute|docker)\.internal
        | (?:trn|inf)\d[a-z]{{0,2}}(?:\.\d*xlarge)? )""",  # an instance type
    "ip": r"127\..*|0\..*|255\..*|169\.254\.169\.(?:254|123|253)|169\.254\.170\.2|fd00:ec2::254",
    "mac": r"(?:00.){5}00|(?:ff.){5}ff",
    "email": r"""(?x: git@.*
        | .*@self\.(?:\w+\.)*(?:[a-z]{2}|net) | \w{1,6}@\w\.m[th]  # matrix multiplication
        | aws-neuron[\w-]*@amazon\.com | (?:root|ubuntu|ec2-user)@.* )""",
    "account": "763104351884",  # the account that publishes AWS's container images
    "bucket": f"bucket|prefill|decode|{_NULL_VALUES}",
}
_PUBLIC_VALUE_PATTERNS = {
    category: LazyRegex(f"(?i){pattern}".encode())
    for category, pattern in _PUBLIC_VALUE_REGEXES.items()
}
# Redaction leaves EC2's own domains after a host's pseudonym.
_PSEUDONYM_PATTERN = LazyRegex(
    rf"{PSEUDONYM_PATTERN}(?:(?:\.[a-z]{{2}}-[a-z]+-\d)?\.(?:ec2|compute)\.(?:internal|amazonaws\.com))?".encode()
)

# Given names that are also words. They are redacted only as a directory or where a rule matches.
AMBIGUOUS_GIVEN_NAMES = frozenset(
    b"max min mark will sum ray bill grant rank chip long young page read ben van can may jan "
    b"mar jun art don abs sin tan lin dot add any all len pad log exp cat fan gen val opt sam "
    b"adam bert bart lora".split()
)
PUBLIC_MODEL_NAMES = frozenset(b"deepseek gemma llama mistral mixtral qwen whisper".split())
# Redacting every occurrence of these would damage the log, and the context would reveal them.
COMMON_WORDS = frozenset(
    b"admin administrator app apps api bin build cache checkpoint checkpoints ci client cluster "
    b"code compile compiler compute config controller core data dataset datasets db debug default "
    b"demo deploy dev developer device docker driver error example gpu graph guest head home host "
    b"image inference info input job jobs jupyter lib linux local localhost login logs main master "
    b"ml mnt model models mysql neuron neuronx node notebook operator output password postgres "
    b"prod production project public python pytorch redis registry results run runner runs "
    b"runtime scratch script secret server service shared slurm src staging svc system tensor "
    b"test testing tmp token tokenizer tools torch train trainer training transformer user users "
    b"venv vllm warning web work worker workspace "
    b"inferentia llm trainium".split()
).union(PUBLIC_MODEL_NAMES)


def is_public_term(value: bytes) -> bool:
    """Return whether `value` is a public word, or an identifier made of them like `MASTER_ADDR`."""
    words = value.split(b"_")
    return all(word.isalpha() and is_public_word(word.decode()) for word in words)


def is_public_value(category: Category, value: bytes) -> bool:
    """Return whether `value` needs no redaction in `category`.

    This is true of default user names, loopback addresses, public sites and existing pseudonyms.
    """
    if category in REMOVED_CATEGORIES or category == "word":
        return False
    pattern = _PUBLIC_VALUE_PATTERNS.get(category)
    return bool(_PSEUDONYM_PATTERN.fullmatch(value) or (pattern and pattern.fullmatch(value)))
