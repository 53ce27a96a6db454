"""The outline of the failing run: what it quotes, what it withholds, and how it is shortened."""

import sys
from urllib.parse import unquote

import pytest

from bundler.model.report import Outline
from bundler.redact.outlines import MAX_OUTLINE_LINES, LogWindow, build_outline
from bundler.render.excerpts import fit_outline
from tests.support.cli_runner import COMPILER_ERROR, BundleResult

BANNER = "Config: 4 steps, guidance=1.0, 1024x1024"
STEPS = "".join(f"step {step} loss=2.5\n" for step in range(40))
PHASES = "".join(f"loading layer {a}{b} with 8 heads\n" for a in "abcdefgh" for b in "stuvwxyz")


def outline_text(text, excerpt=()):
    return build_outline([LogWindow(text.encode(), 1, is_after_failure=False)], excerpt)


def list_lines(text, excerpt=()):
    return [line.line for line in outline_text(text, excerpt)]


def get_outlined_text(bundle):
    outlines = bundle.failure["outlines"]
    return "\n".join(line["line"] for outline in outlines for line in outline["lines"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("=== loading pipeline ===", ["loading pipeline"]),
        ("Model: meta-llama/Llama-3.1-8B", ["Model: meta-llama/Llama-3.1-8B"]),
        ("loading weights from /data/team/run/a.pt", ["loading weights from …/a.pt"]),
        ("[name-0a1b2c3d] device=neuron D=128", ["[name-0a1b2c3d] device=neuron D=128"]),
        ("Batch size: 4\nrope_dim: None\nBlock size: 32", ["Batch size: 4; Block size: 32"]),
        ("rank 0 loaded 8 layers\nrank 1 loaded 8 layers", ["rank 0 loaded 8 layers"]),
        ("│ num_layers   │ 8    │\n│ width │ 0.5  │", ["num_layers: 8; width: 0.5"]),
        (STEPS, ["step 0 loss=2.5", "step 39 loss=2.5"]),
        ("owner=[REDACTED 9 bytes] age=45 batch_size=8", ["… batch_size=8 …"]),
    ],
)
def test_settings_and_phases_are_quoted(text, expected):
    assert list_lines(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "the meeting moved to room 12",
        "training for Grace name-0a1b2c3d",
        "loaded row [REDACTED 20 bytes] of ward 7",
        "model owner email-0a1b2c3d",
        "Loading weights: 100%|████| 398/398 [00:00<00:00, 9110.04it/s]",
        "/v/torch/a.py:3: UserWarning: the kernel is slow\n  compile(model)",
        'Traceback (most recent call last):\n  File "a.py", line 3, in f\n    train(steps=3)',
        "".join(f'  File "a.py", line {n}, in f\n    train_{"abc"[n]}()\n' for n in range(3)),
        "  (conv): Conv2d(12, 32, kernel_size=(3, 3))",
        "2026-Mar-17 06:25:08.674303 41:41 ERROR  TDRV:ht_insert  Duplicate tensor key: 1001",
    ],
)
def test_data_and_noise_are_omitted(text):
    assert list_lines(text) == []


def test_excerpt_is_not_repeated():
    assert list_lines(f"{BANNER}\ncompiling model", ["[rank0]: compiling model"]) == [BANNER]


def test_shortened_outline_keeps_banner_and_last_phase():
    lines = outline_text(f"{BANNER}\n{PHASES}12:30:05 INFO compiling 3 graphs\n")
    assert len(lines) == MAX_OUTLINE_LINES
    assert fit_outline(Outline("job.log", lines), 80) == [
        f"1: {BANNER}",
        "66: [12:30:05] compiling 3 graphs",
    ]


def test_issue_and_link_quote_banner_of_long_log(cli):
    bundle = cli.bundle_log(f"{BANNER}\n{PHASES * 500}{COMPILER_ERROR}", "--issue")
    assert f"1: {BANNER}" in bundle.issue
    assert f"1: {BANNER}" in unquote(bundle.url)


def test_earlier_run_is_not_outlined(cli):
    first_run = f"starting the training job\nusing 7 experts\n{PHASES}ValueError: bad shape\n"
    second_run = f"starting the training job\n{BANNER}\n{PHASES}{COMPILER_ERROR}"
    text = get_outlined_text(cli.bundle_log(first_run + second_run))
    assert BANNER in text
    assert "7 experts" not in text


def test_standard_output_is_outlined_with_failure_in_standard_error(cli):
    cli.write_file("job.py", f"import sys\nprint({BANNER!r})\nsys.exit({COMPILER_ERROR!r})\n")
    bundle = cli.create_bundle("--", sys.executable, "job.py", status=1)
    assert BANNER in get_outlined_text(bundle)


@pytest.mark.parametrize("option", [("--drop", "job.log"), ("--redact", "/data/blue/green.pt")])
def test_edit_applies_to_outline(cli, option):
    log = f"loading weights from /data/blue/green.pt\n{PHASES}{COMPILER_ERROR}"
    bundle = cli.bundle_log(log, "--issue", "--keep-names")
    assert "green.pt" in bundle.issue
    cli("edit", bundle.path, "-o", "edited", *option)
    [path] = (cli.directory / "edited").glob("*.zip")
    assert b"green.pt" not in BundleResult(path).read_public_bytes()


def test_merged_bundle_keeps_outline(cli):
    paths = [
        cli.bundle_log(f"{BANNER}\n{PHASES}{COMPILER_ERROR}", name=name).path
        for name in ("a.log", "b.log")
    ]
    merged = cli.create_bundle("merge", *paths)
    [outline] = merged.failure["outlines"]
    assert outline["log"] == merged.failure["log"]
    assert BANNER in get_outlined_text(merged)


@pytest.mark.parametrize(("options", "expected"), [((), True), (("--keep-output",), False)])
def test_outline_requires_the_field_policy(cli, options, expected):
    steps = "".join(f"step 1{' ok' * index}\n" for index in range(60))
    bundle = cli.bundle_log(f"loading the tokenizer\n{steps}{COMPILER_ERROR}", "--issue", *options)
    assert ("loading the tokenizer" in bundle.issue) == expected
