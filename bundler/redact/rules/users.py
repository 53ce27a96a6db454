"""Rules for user names and e-mail addresses, detected by their context."""

import re

from bundler.model.regex import LazyRegex
from bundler.redact.rules.rule import (
    ALNUM,
    ASSIGNMENT,
    HOST,
    KEY_VALUE_SEPARATOR,
    QUOTE,
    SLASH,
    USER,
    Match,
    Rule,
    get_line_before,
)
from bundler.redact.rules.values import is_identity_name
from bundler.redact.vocabulary import TOP_LEVEL_DOMAINS

_UNIX_USER = r"[a-z][\w.-]{0,31}"
_LOGIN_SUFFIX = LazyRegex(
    rb"""(?x) :(?:[~/]|[ ]Permission)  # a path, or ssh's refusal
    | [ ][\w~/.-]{1,80}[ ]?[\]%$\#] | [$\#][ ]  # the end of a shell's prompt
    | 's[ ]pass"""
)


def _is_url_userinfo(match: Match) -> bool:
    """Return whether `match` is in the user and password part of a URL, which has separate rules."""
    before = get_line_before(match.string, match.start(), 300)
    return bool(re.search(rb"(?:://|%3A%2F%2F)(?:[\w.%+@-]*(?::(?!\d+/)[^\s\"']*)?)$", before))


def _is_login(match: Match) -> bool:
    before = get_line_before(match.string, match.start(), 200)
    is_prompt = _LOGIN_SUFFIX.match(match["_after"])
    return bool(is_prompt or re.search(rb"\b(?:ssh|scp|rsync|sftp)(?: |://$)", before))


RULES = (
    Rule(
        "user-directory",
        "The user in a home directory, or in a temporary one that a tool names after its user.",
        anchors=["/home[/\\\\]", "/homes/", "/[Uu]sers[/\\\\]", r":\\{1,4}Users\\", "%2Fhome%2F",
                 "vllm_neuron_wdir_", "pytest-of-", "torchinductor_", r"/tmp/[^/\s]{1,64}/neuroncc_"],
        pattern=rf"""(?x)
            (?: (?:{SLASH}|:\\+) (?:homes?|[Uu]sers) (?:{SLASH}|\\+(?!["']))
              | [a-z_-]{{7,16}}?(?:wdir_|of-|ductor_)  # the rest of a tool's prefix, as in the anchors
              | /tmp/(?={USER}/)  # the compiler's work directory
            ) (?P<user>{USER})
        """,
        positive_examples=[
            'File "/home/«user:m.garcia»/fit.py", line 3; «user:m.garcia» goes',
            r"C:\Users\«user:wen»\fit.py /Users/«user:wen»/fit.py /fsx/«user:wen»/data",
            "/home/«user:max»/fit.py: max abs error, max_tokens=2",
            "/tmp/vllm_neuron_wdir_«user:noor»/neuron",
            "/tmp/«user:odile»/neuroncc_compile_workdir/1/model.neff",
        ],
        negative_examples=["/home/ubuntu/fit.py /home/ec2-user/x /home/$USER/y", "/tmp/no-user/neuroncc_compile_workdir /tmp/neuroncc_compile_workdir"],
    ),
    Rule(
        "user-name",
        "A user under a name such as `USER`, or in an IAM ARN.",
        anchors=["(?i)user(?:_?name|id)?[\"'\\\\]{0,4} ?[=:]", "LOGNAME", "--user", "uid=", "(?i)logged in as",
                 ":user/", ":assumed-role/", ":federated-user/"],
        lookbehind=ALNUM + b"_-",
        pattern=rf"""(?x)
            (?: (?:(?:[A-Z_]{{0,96}}_)?USER(?:NAME)?|LOGNAME|UserId|(?:[a-z]{{1,96}}_)?[Uu]ser_?[Nn]ame) {ASSIGNMENT}
              # A bare `user: ` starts a chat's turn, so it needs quotes, `=` or a dotted name.
              | (?:[a-z]{{1,96}}_)?[Uu]ser (?:{QUOTE}:[ ]?{QUOTE}|=(?:{QUOTE})?|(?<=\.user):[ ])
              | --user[ ]"?(?=[\w.-]+:) | --user(?:name)?= | --username[ ]
              | uid=\d+\( | (?i:logged[ ]in[ ]as):?[ ]
              | \d*:(?:federated-)?user/(?:[\w-]+/)* | \d*:assumed-role/[\w+=,.@-]+/  # IAM
            ) (?![\w.-]{{0,200}}(?:\((?!\d+\))|[\[=]))  # not a call, an index or the next name
            (?P<user>{USER})
        """,
        accept=is_identity_name,
        positive_examples=[
            "USER=«user:tobias» SLURM_JOB_USER=«user:tobias»",
            "UserId=«user:dara»(1207) GroupId=users(100)",
            "JobID=2207 User=«user:oade» mlflow.user: «user:ewan.reid»",
            "uid=1001(«user:lena») gid=1001(«user:lena»)",
            "wandb: Currently logged in as: «user:sana-k»",
            "arn:aws:sts::«account:210987654321»:assumed-role/Admin/«user:marlow» is not authorized",
        ],
        negative_examples=["USER=root", "USER 912 [root]: ok", "username=args.username", "pip install --user torch"],
    ),
    Rule(
        "user-in-message",
        "A user in a message of sshd or sudo, in a command, or in the output of `ls -l`.",
        anchors=["(?:Accepted|Failed) [a-z/-]{1,30} for ", "(?:for|[Ii]nvalid|authenticating) user ", "sudo(?::|\\[| -u)", "chown ",
                 "su - ", "[r-][w-][xsS-][r-][w-][xsS-][r-][w-][xtT-][.+@]? +\\d", "squeue -u", "ssh -l", "FATAL: +role ", r"Hi \S{1,40}! You", "AROA", "(?:with|as|of|[:.]) [Uu]ser(?:name)? [\"'`]", "(?:user|role) (?:with )?name ", r":\d{2,5} as '"],
        pattern=rf"""(?x)
              (?:Accepted|Failed)[ ]\S+[ ]for[ ](?:invalid[ ]user[ ])? (?P<user>{USER}) [ ]from
            | (?:user[ ]with|role(?:[ ]with)?)[ ]name[ ] (?P<user9>{USER}) (?=[ ](?:to|cannot|already)[ ])  # IAM
            | [\w:.]+[ ][Uu]ser(?:name)?[ ] (?: ["'`](?P<user2>{USER})["'`] | (?P<user3>{USER})(?=\(uid=|[ ]by[ ]|[ ]from[ ]\d|[ ]\d+\.\d) )
            | FATAL:[ ]+role[ ]" (?P<user10>{USER}) | Hi[ ] (?P<user11>{USER}) !  # PostgreSQL, GitHub
            | A[A-Z0-9]{{20}}: (?!i-) (?P<user12>{USER}) ["']  # a role's session
            | sudo(?:\[\d+\])?:[ ]+ (?P<user4>{USER}) [ ]:[ ]
            | (?:sudo[ ]-u|su[ ]-|squeue[ ]-u|ssh[ ]-l)[ ] (?P<user5>{_UNIX_USER})
            | :\d+[ ]as[ ]' (?P<user6>{USER}) '  # ssh -v
            | chown[ ](?:-\w+[ ])* (?P<user7>{_UNIX_USER}) (?=:|[ ][/.~])
            | [rwxsStT-]{{9}}[.+@]? [ ]+\d+[ ] (?P<user8>{_UNIX_USER}) [ ]+[\w.-]+ [ ]+\d  # ls -l
        """,
        positive_examples=[
            "Accepted publickey for «user:amara» from 127.0.0.1",
            "session opened for user «user:amara»(uid=1001)",
            "Access denied for user '«user:amara»'",
            "-rw-r--r-- 1 «user:hpatel» «user:hpatel» 48211 Feb  3 10:12 log-neuron-cc.txt",
            "sudo chown -R «user:amara»:«user:amara» /fsx",
        ],
        negative_examples=["waiting for user input now", "crw-rw-rw- 1 root root 243, 0 /dev/neuron0"],
    ),
    Rule(
        "user-before-password",
        "The user of `curl -u` or of an `auth=` pair.",
        anchors=["curl ", "(?i)(?:auth|creds|credentials)(?:[\"']?: | ?= ?)?\\([\"']"],
        pattern=rf"""(?x)
              curl\b [^\n|;&]{{0,400}}? [ ]-[a-zA-Z]{{0,4}}u[ ]?["']? (?P<user>{USER}) :
            | (?i:auth|creds|credentials) (?:["']?:[ ]|[ ]?=[ ]?)? \( {QUOTE} (?P<user2>{USER}) {QUOTE} ,[ ]
        """,
        positive_examples=["curl -sS -u «user:tferro»:«{a10}» localhost", "basic_auth=('«user:rvance»', '«{a10}»')"],
        negative_examples=["curl -u $USER:$PASSWORD localhost", "auth=(user, password)"],
    ),
    Rule(
        "login-user",
        "The user of a login command or call.",
        anchors=[r"login[ (\"'\\]", "twine ", "mongo(?:sh|dump|restore)? "],
        pattern=rf"""(?x)
              login\( (?:user(?:name)?=)? {QUOTE} (?P<user>{USER}) {QUOTE} ,
            | \w+ (?:[^\n|;&]|\\\r?\n){{0,400}}? [ "'] (?:-u|--user(?:name)?) {KEY_VALUE_SEPARATOR} (?P<user2>{USER})
        """,
        accept=lambda match: match["user"] or not re.search(rb"python|pip|sudo", match[0]),
        positive_examples=[
            "docker login -u «user:tferro» -p «{a10}»",
            "['helm', 'registry', 'login', '--username', '«user:tferro»']",
            "smtp.login('«user:rvance»', '«{a10}»')",
        ],
        negative_examples=["docker login -u AWS --password-stdin", "docker login -u $USER", "login node: python -u train.py", "login(user, password)"],
    ),
    Rule(
        "tracker-account",
        "An account or team at Weights & Biases or Comet.",
        anchors=[r"wandb\.ai/", r"comet\.(?:com|ml)/", "logged in as: "],
        pattern=rf"""(?x)
              \w+\.\w+/ (?!site/|docs/|guides/|ref/|api/) (?P<user>{USER}) /
            | logged[ ]in[ ]as:[ ]\S{{1,64}}[ ] \( (?P<user2>{USER}) \)  # the team
        """,
        positive_examples=["View run at https://wandb.ai/«user:acme-research»/proj/runs/x", "logged in as: root («user:acme-ml»)"],
        negative_examples=["https://wandb.ai/authorize https://docs.wandb.ai/guides/track"],
    ),
    Rule(
        "commit-author",
        "A person's name in a git commit.",
        anchors=["Author: ", "Commit(?:ter)?: ", "-by: "],
        pattern=r"[\w-]{3,9}: +(?P<user>[^\s<>:][^\n<>:]{0,80}?) <[^\s>]{1,200}>",
        positive_examples=["Author: «user:Jo Beaumont» <«email:jo@acme.com»>", "Signed-off-by: «user:jo beaumont» <«email:jo@acme.com»>"],
        negative_examples=["Author: The HuggingFace team"],
    ),
    Rule(
        "process-row",
        "The user in the output of `ps aux` or `top`.",
        anchors=[r"\d (?:\?|pts/\d\d?) {1,8}[RSDZTI]", r"\d [RSDZTI] {1,3}\d{1,4}\.\d  ?\d?\d\.\d "],
        lookbehind=ALNUM + b"._+- ",
        pattern=rf"""(?x)
            [ ]* (?: (?P<user>{_UNIX_USER})\+? [ ]+\d+ [ ]+[\d.]+ [ ]+[\d.]+ [ ]+\d+ [ ]+\d+[ ]  # USER PID %CPU %MEM VSZ RSS
              | \d+[ ] (?P<user2>{_UNIX_USER})\+? [ ]+\d+ [ ]+-?\d+ [ ]+[\d.]+[gmt]?[ ] )  # PID USER PR NI VIRT
        """,
        positive_examples=[
            "«user:aruiz»      77120 99.1  4.2 9812340 812344 pts/0 Sl+ 10:02  41:17 python train.py",
            "  77120 «user:aruiz»     20   0   41.2g  30.1g  81234 R  99.7 12.1  41:17.02 walrus_driver",
        ],
        negative_examples=["root           1  0.0  0.0 167812 11340 ?        Ss   09:00   0:02 /sbin/init"],
    ),
    Rule(
        "user-at-host",
        "Both halves of `user@host`, in a shell's prompt or an ssh command.",
        anchors=[r"\w@[A-Za-z0-9]"],
        lookbehind=ALNUM + b"._-",
        pattern=rf"(?![\d.]+@)(?P<user>[\w.-]{{1,64}})@(?!tcp\b)(?P<host>{HOST})(?=(?P<_after>[^\n]{{0,90}}))",
        accept=_is_login,
        positive_examples=[
            "(kern) «user:tobias»@«host:gpubox7»:~/pooling$ ls",
            "[ec2-user@«host:devbox» ~]$ ls",
            "ssh -i key.pem ubuntu@«host:bastion.acme.io»",
        ],
        negative_examples=["ubuntu@localhost:~$", "y = x@w", "git@github.com:aws-neuron/aws-neuron-sdk.git"],
    ),
    Rule(
        "e-mail",
        "An e-mail address.",
        anchors=[r"\w@[A-Za-z0-9]", r"\w%40[A-Za-z0-9]"],
        lookbehind=ALNUM + b"._+-",
        pattern=rf"(?P<email>[\w.+-]{{1,64}}(?:@|%40)(?:[A-Za-z0-9-]{{1,63}}\.){{1,8}}(?i:{TOP_LEVEL_DOMAINS}))(?![\w(])",
        accept=lambda match: not _is_url_userinfo(match),
        positive_examples=["Author: <«email:ana.b+ml@mail.acme.co.uk»>.", "--mail-user=«email:w@acme.ai»", "«email:jo@self.com»"],
        negative_examples=["out = x@self.weight + h@self.fc + q@k.mT", "aws-neuron-support@amazon.com", "libc.so.6@GLIBC_2.2.5"],
    ),
)  # fmt: skip
