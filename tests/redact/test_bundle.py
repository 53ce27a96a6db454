"""End-to-end redaction: a secret in any input appears in no output."""

import base64
import gzip
import json
import re
import subprocess
from urllib.parse import quote

import pytest

from bundler import pipeline
from bundler.collect.inputs import InputReader
from bundler.diagnose.evidence import RawBundle
from bundler.logs.source import make_bytes_opener
from bundler.model.inputs import InputFile
from bundler.model.options import ArchiveOptions
from bundler.redact import redactor
from bundler.redact.options import RedactionOptions
from bundler.redact.registry import SensitiveValueRegistry
from tests.support import graphs
from tests.support.cli_runner import COMPILER_ERROR, FAILING_GRAPH, BundleResult
from tests.support.fakes import generate_secret

TOKEN, OPAQUE_SECRET = generate_secret("hf_{a34}"), generate_secret("{a12}/{a12}")


def test_secret_is_redacted_in_every_input(cli):
    log = cli.write_file(
        f"{TOKEN}.log",
        f"bare {OPAQUE_SECRET}\n{COMPILER_ERROR[:-1]} {TOKEN} {OPAQUE_SECRET}\n{quote(OPAQUE_SECRET, '')} {base64.b64encode(f'u:{OPAQUE_SECRET}'.encode())}\n",
    )
    script = cli.write_file("run.sh", f"export MY_PASSWORD='{OPAQUE_SECRET}'\n")
    arguments = [
        argument
        for option in ("--title", "--description", "--model", "--workload", "--command")
        for argument in (option, f"{OPAQUE_SECRET} {TOKEN}")
    ]
    bundle = cli.create_bundle(
        "--issue",
        "--log",
        log,
        "--include",
        script,
        "--hlo",
        cli.write_file(f"{TOKEN}.pb", "junk"),
        *arguments,
        env={"NEURON_X": TOKEN},
    )
    public_bytes = bundle.read_public_bytes() + bundle.stderr.encode()
    for secret in (
        TOKEN,
        OPAQUE_SECRET,
        OPAQUE_SECRET[:12],
        base64.b64encode(OPAQUE_SECRET[1:].encode()).decode()[:20],
    ):
        assert secret.encode() not in public_bytes
    assert bundle.read_text("included/run.sh") == "export MY_PASSWORD='[REDACTED]'\n"
    assert {
        "file": "included/run.sh",
        "rule": "named-secret",
        "kind": "secret",
        "count": 1,
    } in bundle.report["hidden"]
    assert not list((cli.directory / "tmp").iterdir())


def test_secrets_in_environment_and_job_arguments_are_redacted(cli):
    job = f"echo $SERVICE_SECRET; echo {OPAQUE_SECRET}; exit 1"
    bundle = cli.create_bundle(
        "--",
        "sh",
        "-c",
        job,
        "--api-key",
        OPAQUE_SECRET,
        env={"SERVICE_SECRET": "plain old words"},
        status=1,
    )
    assert bundle.read_text("logs/stdout.log") == "[REDACTED]\n[REDACTED]\n"
    assert OPAQUE_SECRET.encode() not in bundle.read_public_bytes()


def test_error_messages_are_redacted(cli):
    assert TOKEN not in cli.expect_error("--log", f"{TOKEN}.log")
    assert TOKEN not in cli.expect_error(f"--{TOKEN}")


def test_redact_option_applies_to_text_names_graph_and_fingerprint(cli):
    log = 'Traceback (most recent call last):\n  File "/srv/a.py", line 1, in f\nKeyError: Speech_LM is missing\n'
    bundle = cli.bundle_log(
        log, "--issue", "--redact", "speech_lm", "--hlo", FAILING_GRAPH, name="speech_lm.log"
    )
    assert not re.search(rb"(?i)speech_lm", bundle.read_public_bytes())
    assert bundle.failure["fingerprint"] != cli.bundle_log(log).failure["fingerprint"]


def test_pseudonyms_are_stable_only_for_same_key(cli):
    log = "10.1.2.3 to 10.1.2.4 from 10.1.2.3\n"
    texts = [
        cli.bundle_log(log, env={"NEURON_BUNDLE_KEY": key}).read_text("logs/job.log")
        for key in ("", "", "shared key", "shared key")
    ]
    first, second, third = re.findall(r"ip-\w{8}", texts[0])
    assert first == third != second
    assert texts[0] != texts[1] != texts[2] == texts[3]


def build_notebook(text):
    outputs = [{"output_type": "stream", "text": text.splitlines(True)}]
    return json.dumps(
        {"cells": [{"source": ["PRIVATE SOURCE"], "outputs": outputs}], "nbformat": 4}
    ).encode()


@pytest.mark.parametrize(
    ("name", "encode_log"),
    [
        ("job.log.gz", lambda text: gzip.compress(text.encode())),
        ("job.log", lambda text: text.encode("utf-16")),
        ("job.log", lambda text: text.encode("utf-16-be")),
        ("job.log", lambda text: text.encode("utf-8-sig")),
        ("job.log.gz", lambda text: gzip.compress(text.encode("utf-16"))),
        ("job.ipynb", build_notebook),
    ],
)
def test_all_log_encodings_give_same_text(cli, name, encode_log):
    bundle = cli.bundle_log(
        encode_log(f"héllo {TOKEN}\n{COMPILER_ERROR}"), "--keep-output", name=name
    )
    assert bundle.read_text(bundle.failure["log"]) == f"héllo [REDACTED]\n{COMPILER_ERROR}"


def test_weights_are_removed_by_default_and_graph_stays_valid(cli):
    cnn = graphs.build_cnn()
    files = [
        "--hlo",
        cli.write_file("m.pb", cnn.data),
        "--include",
        cli.write_file("m.mlir", cnn.mlir),
    ]
    stripped, kept = (
        cli.bundle_log(COMPILER_ERROR, *files),
        cli.bundle_log(COMPILER_ERROR, *files, "--keep-weights"),
    )
    for bundle in (stripped, kept):
        assert b"alice" not in bundle.read_public_bytes()
        assert [weight in bundle.members["graphs/m.pb"] for weight in cnn.weights] == [
            bundle is kept
        ] * len(cnn.weights)
        assert all(
            "convolution" in graphs.format_with_xla(bundle.members[name]) for name in bundle.graphs
        )
    assert cnn.weights[0].hex().upper() not in stripped.read_text("graphs/m.mlir")
    assert "KEPT" in kept.stderr


def test_no_hlo_excludes_graph_script_and_instruction(cli):
    bundle = cli.bundle_crash_sample("--no-hlo")
    assert not bundle.graphs
    assert "reproduce.sh" not in bundle.members
    assert bundle.failure["instruction"] is None


def test_unredactable_files_are_omitted(cli):
    binary_data = bytes(range(256)) * 40
    files = {"a.neff": "x", "b.bin": binary_data, "c.pbtxt": 'name: "m" f32s: 0.123', "d.npy": "x"}
    bundle = cli.bundle_log(
        COMPILER_ERROR,
        *(
            argument
            for name, data in files.items()
            for argument in ("--include", cli.write_file(name, data))
        ),
    )
    assert set(bundle.members) == {"logs/job.log", "summary.txt", "report.json"}
    assert all(name in bundle.omitted for name in files)


@pytest.mark.parametrize("repeat_count", [2, 4000])
def test_binary_data_in_log_is_removed(cli, repeat_count):
    prompt = b"\x01\x02$ a\x01b\x01c\n" * 20
    bundle = cli.bundle_log(
        prompt
        + b"fine\n" * 300_000
        + bytes(range(256)) * repeat_count
        + b"\n"
        + COMPILER_ERROR.encode()
    )
    assert bundle.members["logs/job.log"].startswith(prompt + b"fine\n" * 300_000)
    assert bytes(range(32, 64)) not in bundle.members["logs/job.log"]
    assert bundle.read_text("logs/job.log").endswith(COMPILER_ERROR)
    assert "binary data in logs/job.log" in bundle.omitted


def test_redaction_error_omits_member(tmp_path, monkeypatch):
    registry = SensitiveValueRegistry(RedactionOptions())
    raw = RawBundle().add_files(
        InputReader(registry).read_log(InputFile("job.log", make_bytes_opener(TOKEN.encode())))
    )
    monkeypatch.setattr(redactor, "find_binary_spans", lambda *_: 1 / 0)
    bundle = BundleResult(
        pipeline.publish_bundle(raw, registry, ArchiveOptions(tmp_path)).bundle.path
    )
    assert set(bundle.members) == {"summary.txt", "report.json"}
    assert "logs/job.log: division by zero" in bundle.omitted


def test_redact_command_propagates_backward_and_follows_an_idle_pipe(cli):
    lines = [
        f"{OPAQUE_SECRET}\n",
        f"password={OPAQUE_SECRET}\n",
        f"again {OPAQUE_SECRET} 2.19.7.0\n",
    ]
    result = cli("redact", cli.write_file("a.log", "".join(lines)))
    assert result.stdout_text == "[REDACTED]\npassword=[REDACTED]\nagain [REDACTED] 2.19.7.0\n"
    assert result.stderr_text == "Hidden: 3 credentials\n"
    process = cli.start_process("redact", stdin=subprocess.PIPE, bufsize=0)
    for line, expected in zip(lines[1:], result.stdout_text.splitlines(True)[1:], strict=True):
        process.stdin.write(line.encode())
        assert process.stdout.readline().decode() == expected
    process.communicate()


@pytest.mark.parametrize(
    "line",
    [r"INFO Received request 1: prompt: 'fix it:\nKeyError: merger with Initech', params: n=1",
     r'{"messages": [{"role": "user", "content": "KeyError: merger with Initech"}]}'],
)  # fmt: skip
def test_error_inside_prompt_is_ignored_and_redacted(cli, line):
    bundle = cli.bundle_log(line + "\n", "--issue")
    assert bundle.report["failures"] == []
    assert b"Initech" not in bundle.read_public_bytes()


@pytest.mark.parametrize(
    "arguments",
    [["bash", "-c", "export DB_PASSWORD='{}'; exit 1"], ["env", "DB_PASSWORD=a b; {}", "false"],
     ["false", "--password=ab'{}"], ["false", "--config", "{{'password': '{}'}}"]],
)  # fmt: skip
def test_secret_in_job_arguments_is_redacted_under_any_quoting(cli, arguments):
    secret = "marzipanesque"
    bundle = cli.create_bundle(
        "--issue", "--", *(argument.format(secret) for argument in arguments), status=1
    )
    assert secret.encode() not in bundle.read_public_bytes() + bundle.stderr.encode()


@pytest.mark.parametrize(
    "encode_log",
    [lambda text: text.replace("\n", "\0").encode(), lambda text: text.encode() + b"\xff\0",
     lambda text: "in the beginning\n".encode("utf-16") + text.encode()],
)  # fmt: skip
def test_plain_text_is_not_misdetected_as_utf_16(cli, encode_log):
    text = "LANG=C.UTF-8\n" * 30 + f"HF_TOKEN={generate_secret('hf_{a34}')}\nLAST=one\n"
    assert "HF_TOKEN=[REDACTED]" in cli.bundle_log(encode_log(text)).read_text("logs/job.log")


def test_non_latin_text_is_decoded_from_utf_16(cli):
    text = "step 1: Обучение остановлено, これはひらがなだけのながいぶんです, 训练过程中发生了无法恢复的编译错误\n"
    assert cli.bundle_log(text.encode("utf-16"), "--keep-output").read_text("logs/job.log") == text


def test_secret_detected_encoded_or_in_notebook_source_is_redacted_as_plain_text(cli):
    basic = base64.b64encode(b"root:tunafish").decode()
    cell_output = f"db://root:sword%40fish@localhost Authorization: Basic {basic}\nsword@fish tunafish catfish9\n"
    cell = {"source": ['password="catfish9"\n'], "outputs": [{"text": cell_output}]}
    bundle = cli.bundle_log(json.dumps({"cells": [cell]}), name="n.ipynb")
    assert b"fish" not in bundle.read_public_bytes()


def test_graph_text_is_rejected_as_log_or_include(cli):
    hlo = cli.write_file(
        "m.txt", "HloModule m\n\nENTRY e { c = f32[2] constant({7771.25, 7772.5}) }\n"
    )
    bundle = cli.bundle_log("module @m { dense<[7771.25]> }", "--include", hlo, name="m.mlir")
    assert b"7771" not in bundle.read_public_bytes()
    assert "m.txt" in bundle.omitted
    assert "m.mlir" in bundle.omitted


def test_mlir_is_detected_after_locations_and_config_is_not(cli):
    locations = "".join(f'#loc{n} = loc("train.py":{n}:0)\n' for n in range(40))
    body = "module @m {\n  %0 = stablehlo.constant dense<[7771.25, 1.5, 9.0]> : tensor<3xf32>\n}\n"
    dump, config = (
        cli.write_file("m.txt", locations + body),
        cli.write_file("a.cfg", "#lr = 1\nn = 2\n"),
    )
    bundle = cli.bundle_log(COMPILER_ERROR, "--include", dump, "--include", config)
    assert b"7771" not in bundle.read_public_bytes()
    assert bundle.read_text("included/a.cfg") == "#lr = 1\nn = 2\n"


def test_tilde_after_equals_sign_is_expanded(cli):
    cli.write_file("home/a.log", COMPILER_ERROR)
    cli("--root", cli.empty_directory, "--log=~/a.log", "--output=~/made")
    assert len(list(cli.directory.glob("home/made/*.zip"))) == 1
