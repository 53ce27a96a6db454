"""The issue text and its link, validated with a real Markdown parser."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from markdown_it import MarkdownIt

from bundler.render.markdown import escape_prose, format_phrase
from tests.support.cli_runner import COMPILER_ERROR

HEADINGS = [
    "Hardware Used",
    "Training/Inference",
    "Instance type",
    "Release Artifacts",
    "Model Type",
    "Description",
    "Steps to Reproduce",
    "Attach logs if any",
]
FORM_HEADINGS = [
    "Describe the bug",
    "Model Name",
    "Describe the workload type",
    "Instance Type",
    "Release version",
    "Reproduction Steps",
    "Regression Issue",
    "Possible Solution",
    "Logs/Context/Additional Information",
]
INJECTION_TEXT = "``` @octocat #12 GH-3 <img src=x> [a b](http://localhost/x) ![i](y) **b** `c` {{ 7*7 }} &amp;\n### Injected\n````\n---\n[r]: /x\n~~~\na\n-\n<!--"
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def parse_headings(issue):
    tokens = PARSER.parse(issue)
    return [
        tokens[index + 1].content
        for index, token in enumerate(tokens)
        if token.type == "heading_open"
    ]


def assert_no_active_markup(markdown):
    """Assert that `markdown` renders no HTML, link, image, rule, mention or issue reference."""
    tokens = PARSER.parse(markdown)
    inline = [child for token in tokens for child in token.children or ()]
    assert not {"html_block", "html_inline", "link_open", "image", "hr"} & {
        token.type for token in (*tokens, *inline)
    }
    assert not re.search(
        r"@\w|#\d|GH-\d", " ".join(token.content for token in inline if token.type == "text")
    )


@pytest.mark.parametrize(
    ("template", "expected"), [([], HEADINGS), (["--template", "form"], FORM_HEADINGS)]
)
def test_user_text_cannot_inject_markdown(cli, template, expected):
    arguments = [
        argument
        for option in ("--title", "--description", "--model", "--workload", "--command")
        for argument in (option, INJECTION_TEXT)
    ]
    bundle = cli.bundle_log(
        f"{INJECTION_TEXT}\n{COMPILER_ERROR[:-1]} {INJECTION_TEXT}\n",
        "--issue",
        *arguments,
        *template,
    )
    assert parse_headings(bundle.issue) == expected
    assert_no_active_markup(bundle.issue)
    for name, [field] in parse_qs(urlsplit(bundle.url).query).items():
        if name != "title":
            assert_no_active_markup(field)
            assert parse_headings(field) == []


def test_plain_text_is_not_escaped():
    text = "meta-llama/Llama-3.1_8B fails (twice), on trn1.32xlarge: [TEN404] 100% of the time.\n\n- one\n- two"
    assert escape_prose(text) == text


def test_backtick_phrase_remains_one_code_span():
    text = "Run `neuron-bundle shrink BUNDLE -o small.zip`, or `a @b`."
    assert escape_prose(text) == text
    assert_no_active_markup(escape_prose("`a`@b `c\n@d` ``e` @f`"))


def test_link_prefills_issue_form(cli):
    link = urlsplit(cli.bundle_crash_sample("--issue", "--model", "Whisper").url)
    fields = {name: value for name, [value] in parse_qs(link.query).items()}
    assert (link.netloc, link.path) == ("github.com", "/aws-neuron/aws-neuron-sdk/issues/new")
    assert set(fields) == {
        "template",
        "title",
        "description",
        "modelname",
        "workloadtype",
        "instancetype",
        "release",
        "reproduction",
        "context",
    }
    assert (fields["template"], fields["modelname"], fields["workloadtype"]) == (
        "bug-report.yml",
        "Whisper",
        "Training",
    )
    assert fields["title"].startswith("[TEN404] ")
    assert "2.19.8089.0" in fields["release"]


def test_issue_and_link_are_truncated_but_report_is_not(cli):
    long_text = "説明 @x " * 9000
    bundle = cli.bundle_crash_sample(
        "--issue",
        "--description",
        long_text,
        "--command",
        "x" * 90_000,
        "--model",
        long_text,
        "--title",
        long_text,
    )
    assert len(bundle.issue) <= 65_536
    assert parse_headings(bundle.issue) == HEADINGS
    assert len(bundle.url) <= 6000
    assert "TEN404" in bundle.url
    assert bundle.report["words"]["description"] == long_text


def test_template_text_does_not_trigger_tracker_labels(cli):
    assert not re.search(
        r"(?i)trainium|inferentia|server|deploy", cli.bundle_log(COMPILER_ERROR, "--issue").issue
    )


def test_custom_template_is_rendered(cli):
    template = cli.write_file(
        "t.j2", "\ufeff{{ failure.code }} on {{ instance.type }}: {{ words.model }}\r\n".encode()
    )
    assert (
        cli.bundle_crash_sample("--template", template, "--model", "@me").issue
        == "TEN404 on trn1.2xlarge: `@me`\n"
    )


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("a\n{% if %}", "line 2"),
        ("{{ reprot }}", "reprot"),
        ("{{ title.__class__.__mro__ }}", "unsafe"),
        ("{{ report.nope }}", "nope"),
    ],
)
def test_invalid_template_error_names_cause(cli, source, expected_message):
    assert expected_message in cli.expect_error(
        "--root",
        cli.empty_directory,
        "-o",
        cli.output_directory,
        "--template",
        cli.write_file("t.j2", source),
    )


def test_support_template_is_plain_text_within_limit(cli):
    bundle = cli.bundle_crash_sample("--template", "support", "--description", "See <a_b>. " * 5000)
    assert bundle.issue.startswith("[TEN404] neuronx-cc: ")
    assert len(bundle.issue) <= 8000
    assert not re.search(r"`|^#|\*\*|&lt;", bundle.issue, re.MULTILINE)
    for fact in ("See <a_b>.", "trn1.2xlarge", "2.19.8089.0", "sh reproduce.sh"):
        assert fact in bundle.issue
    assert bundle.url is None
    assert "AWS Support case" in bundle.stderr


def test_issue_shows_job_settings(cli):
    log = f"LLM engine (v0.16.0) with config: tensor_parallel_size=8\n{COMPILER_ERROR}"
    issue = cli.bundle_log(log, "--issue").issue
    assert "tensor parallel degree 8" in issue
    assert "vllm 0.16.0" in issue


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "[TEN404] Internal tensorizer error: Init:Incorrect IR by <class 'neuronxcc.a.Init'>",
            "[TEN404] neuronx-cc: Internal tensorizer error: Incorrect IR by Init",
        ),
        (
            "[NCC_IBIR440] Expect all DRAM memory locations to be allocated after dram_allocator, "
            "violation: inst____main__.lnc2_reduce_shared_hbm-0:input_row.31_set.",
            "[NCC_IBIR440] neuronx-cc: Expect all DRAM memory locations to be allocated after "
            "dram_allocator",
        ),
        (
            ">>> [POST] 2026-07-07T10:04:42.283292+00:00 RUN EXCEPTION RayTaskError(RuntimeError)"
            "(RuntimeError('Failed to initialize Neuron Runtime: status code 2')) <<<",
            "neuron-runtime: RuntimeError: Failed to initialize Neuron Runtime: status code 2",
        ),
        (
            "UnexpectedStatusException: Error for Compilation job small-2026-02-03: Failed. Reason: "
            "ClientError: CompilationError: Unable to compile model for ml_inf1:', 'No operations "
            "were successfully partitioned and compiled to neuron for this model - aborting trace!')",
            "CompilationError: No operations were successfully partitioned and compiled to neuron "
            "for this model",
        ),
        (
            "Exception in training: Bad StatusOr access: INVALID_ARGUMENT: RunNeuronCCImpl: "
            "error condition !(result != __null): ",
            "neuronx-cc: INVALID_ARGUMENT: RunNeuronCCImpl: error condition !(result != __null)",
        ),
        (
            "FileNotFoundError: [Errno 2] No such file or directory: '[REDACTED 110 bytes]'",
            "FileNotFoundError: [Errno 2] No such file or directory",
        ),
        (
            "OSError: Qwen/Qwen3.5-35B-A3B does not appear to have a file named "
            "model.safetensors-00001-of-00014.safetensors",
            "does not appear to have a file named model.safetensors-00001-of-00014.safetensors",
        ),
        (
            "[NCC_IXGM002] Expected function sg0000 in subgraph 0 to have 49 basic blocks, but on "
            "core 1 it has 1 basic blocks",
            "to have 49 basic blocks, but on core 1 it has 1 basic blocks",
        ),
        ("[NCC_IINAR001] ISA validation failed: Copy;", "ISA validation failed: Copy"),
        (
            "NRT:nrt_allocate_neuron_cores   Logical Neuron Core(s) not available",
            "neuron-runtime: Logical Neuron Core(s) not available",
        ),
        (
            "ValidationError: 1 validation error for ModelConfig Value error, fp8 is not supported",
            "ValidationError: ModelConfig: fp8 is not supported",
        ),
        (
            "2026-Jun-29 07:17:55.022330 39:40 ERROR   ENC:enc_recv    [gid: 0] failed a peer check",
            "neuron-runtime: failed a peer check",
        ),
        ("RuntimeError: no free core" * 2, "RuntimeError: no free core"),
        ("RuntimeError: name-cfd50664 binary not found", "RuntimeError: … binary not found"),
        ("RuntimeError: no free core.(Worker pid=288746)", "RuntimeError: no free core"),
        (
            "RuntimeError: DataLoader worker (pid(s) 41, 42) exited unexpectedly",
            "RuntimeError: DataLoader worker exited unexpectedly",
        ),
        (
            "2026-08-06T06:02:50Z INFO 3970 [root]: /opt/conda/bin/neuronx-cc list-operators\n"
            "2026-08-06T06:02:50Z INFO 3970 [root]: Subcommand returned with exitcode=2",
            "neuronx-cc list-operators: Subcommand returned with exitcode=2",
        ),
        ("SignalException: Process 219875 got signal: 15", "Process got signal: 15"),
        (
            "RuntimeError: Error while lowering: [] aten::cumsum, location=f@_ops.py:841, dim=1",
            "Error while lowering: aten::cumsum",
        ),
        ("ImportError: cannot import name 'A' from 'torch'. Did you mean: 'B'?", "from 'torch'"),
        (
            "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-11-07T22:10:24 DUE TO TIME LIMIT ***",
            "Slurm cancelled the job due to time limit",
        ),
        (
            "FileExistsError: [Errno 17] File exists: 'out/.config.json.tmp' -> 'config.json'",
            "File exists: 'config.json'",
        ),
        (
            'ValueError: ipc path "/tmp/84210162-8525-4d9d-8443-a4343858fafe" is too long',
            'ipc path "…" is too long',
        ),
        (
            "zorblatt.exc.QuillonLoweringError: Error in codegen for node where (aten.where.self): "
            "'NKIOpOverrides' object has no attribute 'where'",
            "…LoweringError: Error in codegen for node where: 'NKIOpOverrides' object has no "
            "attribute 'where'",
        ),
        (
            "RuntimeError: Error(s) in loading state_dict for PeftModelForCausalLM:\n\tsize mismatch "
            "for model.embed_tokens.weight: copying a param with shape torch.Size([16032, 4096]) "
            "from checkpoint, the shape in current model is torch.Size([128256, 4096]).",
            "size mismatch for model.embed_tokens.weight",
        ),
        (
            "....Killed\nERROR ||PARALLEL_COMPILE||: parallel compilation with neuronx-cc exited "
            "with error.Received error code: 137",
            "neuronx-cc exited with error.Received error code: 137",
        ),
    ],
)
def test_title_is_whole_phrase(cli, message, expected):
    query = parse_qs(urlsplit(cli.bundle_log(f"{message}\n", "--issue").url).query)
    assert query["title"][0].endswith(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("(a != __null)", "(a != `__null`)"), ("(__a or b)", "(`__a` or b)"), ("f(*a)", "`f(*a)`")],
)
def test_code_span_excludes_surrounding_parentheses(text, expected):
    assert escape_prose(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"), [("a plain title", "a plain title"), ("HBM->SB only", "`HBM->SB only`")]
)
def test_title_is_plain_or_one_code_span(text, expected):
    assert format_phrase(text) == expected


@pytest.mark.parametrize("order", ["before", "after"])
def test_other_failure_is_listed_in_log_order(cli, order):
    other_error = "2026-Jun-29 07:17:55.0223 39:40 ERROR  TDRV:tdrv_init    No physical core\n"
    log = other_error + COMPILER_ERROR if order == "before" else COMPILER_ERROR + other_error
    issue = cli.bundle_log(log, "--issue").issue
    assert re.search(
        f"Other failures, logged {order} the one above:\n\n- .*No physical core", issue
    )


@pytest.mark.parametrize("is_replay_first", [True, False])
@pytest.mark.parametrize("replayed_graph", ["1111111111", "2222222222"])
def test_cache_replay_is_stated_only_for_shown_occurrence(cli, is_replay_first, replayed_graph):
    def format_failure(graph):
        argv = ["neuronx-cc", "compile", f"/tmp/model.MODULE_{graph}+d41d8cd9.hlo_module.pb"]
        return f"Failed compilation with {argv}: [TEN404] Internal tensorizer error\n"

    fresh = format_failure("1111111111")
    replay = (
        f"Got a cached failed neff at /var/tmp/cache/MODULE_{replayed_graph}+d41d8cd9/model.neff. "
        f"Will skip compilation\n{format_failure(replayed_graph)}"
    )
    issue = cli.bundle_log(replay + fresh if is_replay_first else fresh + replay, "--issue").issue
    assert ("replayed from the compile cache" in issue) == is_replay_first


def test_steps_show_compile_that_failed_on_environment_error(cli):
    command = "neuronx-cc compile model.hlo --framework XLA --target trn2"
    log = (
        f"2026-07-01T08:08:48Z INFO 136150 [root]: {command}\n"
        "2026-07-01T08:09:48Z ERROR 136150 [root]: OSError: [Errno 28] No space left on device\n"
    )
    assert command in cli.bundle_log(log, "--issue").issue.partition("Steps to Reproduce")[2]


def test_failed_operator_listing_gets_no_unsupported_operator_advice(cli):
    prefix = "2026-08-06T06:02:50Z INFO 3970 [root]:"
    log = f"{prefix} neuronx-cc list-operators\n{prefix} Subcommand returned with exitcode=2\n"
    failure = cli.bundle_log(log).failure
    assert failure["message"].startswith("neuronx-cc list-operators: ")
    assert "not supported" not in " ".join(failure["advice"])


def test_issue_omits_bundle_name_that_was_redacted(cli):
    log = cli.write_file("job.log", "RuntimeError: [TEN404] Internal tensorizer error\n")
    cli("--issue", "--root", cli.empty_directory, "--log", log, "-o", "zorblatt.zip")
    assert "The bundle holds the full report" in (cli.directory / "zorblatt.md").read_text()


def test_python_version_comes_from_traceback(cli):
    frame = '  File "/opt/v/lib/python3.11/site-packages/torch/library.py", line 7, in register\n'
    error = "RuntimeError: operator torchvision::nms does not exist\n"
    issue = cli.bundle_log(f"Traceback (most recent call last):\n{frame}{error}", "--issue").issue
    assert re.search(r"^Python +3\.11$", issue, re.MULTILINE)
    assert issue.startswith("**torch: RuntimeError: operator")


def test_status_of_runtime_initialisation_is_named(cli):
    log = "RuntimeError: Failed to initialize Neuron Runtime: status code 2\n"
    assert "NRT_INVALID" in cli.bundle_log(log, "--issue").issue


def test_runtime_error_names_each_call_site(cli):
    log = "2026-Jun-29 07:17:55.022330 39:40 ERROR  TDRV:exec_request   failed a peer check\n"
    for rank, function in enumerate(["train", "evaluate", "train"]):
        log += (
            f"[rank{rank}]: Traceback (most recent call last):\n"
            f'[rank{rank}]:   File "/work/main.py", line {len(function)}, in {function}\n'
            f"[rank{rank}]: RuntimeError: Failed to execute the model status=2 message=Invalid\n"
        )
    expected = "at `/work/main.py:5` in `train`, and at `/work/main.py:8` in `evaluate`."
    assert expected in cli.bundle_log(log, "--issue").issue


@pytest.mark.parametrize(
    ("last_frame", "expected"),
    [
        ("", "It was raised at `/work/train.py:3`."),
        (
            '  File "/work/vllm_neuron/models/config.py", line 167, in run\n    raise error\n',
            "raised at `/work/vllm_neuron/models/config.py:167`, under the job's call at `/work/train.py:3`",
        ),
    ],
)
def test_issue_names_the_frame_that_raised(cli, last_frame, expected):
    frames = f'  File "/work/train.py", line 3, in main\n    load()\n{last_frame}'
    log = f"Traceback (most recent call last):\n{frames}ValueError: unsupported dtype\n"
    issue = cli.bundle_log(log, "--issue").issue
    assert expected in issue
    assert "() raises" not in issue
