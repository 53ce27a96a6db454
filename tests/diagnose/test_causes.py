"""Each rule that selects a cause, tested on a minimal log."""

import pytest

from bundler.diagnose.failures import diagnose_logs
from bundler.diagnose.precedence import Precedence
from bundler.diagnose.rules.signatures import SIGNATURES, find_signature
from bundler.model.report import SourceLocation
from tests.diagnose.support import (
    diagnose_cause,
    diagnose_failures,
    format_runtime_line,
    format_traceback,
    get_case_log,
    scan_log,
)

HLO = "/tmp/ana/neuroncc_compile_workdir/1/model.MODULE_1234567890123+0a1b2c3d.hlo_module.pb"
WRAPPER = f"2025-03-04 10:11:12.000345:  812  ERROR ||NEURON_CC_WRAPPER||: Failed compilation with ['neuronx-cc', 'compile', '--target=trn1', '{HLO}']: "
TORCHRUN = "ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: 1) local_rank: 0 (pid: 9) of binary: /opt/v/bin/python\n"
TIMEOUT = format_runtime_line(
    "TDRV:exec_request_process_errors", "[ND 1][NC 0] execution timeout (30000 ms) on model m.neff"
)
FAILED = format_traceback("RuntimeError: neuronx-cc failed with 70")
CCOM = "2025-Mar-04 10:11:12.0345 812:813 [3] init.cc:99 CCOM WARN "


def format_compiler_banner(message):
    lines = [
        "*" * 20,
        " An Internal Compiler Error has occurred",
        "*" * 20,
        "",
        *message.split("\n"),
        "",
        "Error class:    AssertionError",
    ]
    return "".join(f"03/04/2023 10:11:12 AM ERROR 812 [neuron-cc]: {line}\n" for line in lines)


CAUSES = {
    "unknown short code": ("[QRS123]  Tiles overlap - Please open a support ticket at x", "compiler", "QRS123", "Tiles overlap"),
    "unknown code in the compiler's log": ("2025-03-04T10:11:12Z USER 8 [neuronxcc.driver.CommandDriver]: [QRS123] Tiles overlap", "compiler", "QRS123", "Tiles overlap"),
    "unknown long code": ("[INTERNAL_ERROR] [NCC_IQRST901] Tiles overlap", "compiler", "NCC_IQRST901", "Tiles overlap"),
    "code above F134": ("[XCG815] Too big\n[F134] neuronx-cc terminated abnormally", "compiler", "XCG815", "Too big"),
    "an uncoded message in the wrapper": (WRAPPER + "Loading the graph\nDynamic shapes are not supported\n", "compiler", None, "Dynamic shapes"),
    "a library missing in the compiler": (WRAPPER + "walrus_driver: error while loading shared libraries: libxml2.so.2", "environment", None, "libxml2"),
    "a tool's report": ("ERROR: Failed command /v/bin/hlo2penguin --input g.pb\n------------\nReported stdout:\nINFO: 0 failures so far\nCannot lower a while loop\n", "compiler", None, "Cannot lower a while loop"),
    "a tool's message before the banner": ("Tiling 4 loops\nmatmul operand exceeds the partition\n" + format_compiler_banner("Error message:  Non-zero exit status (1) for command: x"), "compiler", None, "matmul operand exceeds"),
    "a native traceback under the banner": (format_compiler_banner("Error message:  Traceback (most recent call last):\n  [bt] (1) libtvm.so\nTVMError: rank is too high"), "compiler", None, "rank is too high"),
    "an empty banner": (format_compiler_banner("Error message:  "), "compiler", None, "AssertionError"),
    "an MLIR diagnostic": ("loc(\"dot.7\"): error: operand types differ\n" + format_traceback("RuntimeError: neuronx-cc failed with 70"), "compiler", None, "operand types differ"),
    "a wrong compiler flag": ("neuronx-cc compile: error: argument --model-type: invalid choice: 'x'\n" + format_traceback("RuntimeError: neuronx-cc failed with 2"), "compiler", None, "invalid choice"),
    "an exception about compiling": (format_traceback("RuntimeError: Kernel compilation failed: tile is too wide"), "compiler", None, "tile is too wide"),
    "the first line of a burst": (format_runtime_line("ENCD:init_sp", "no semaphore") + format_runtime_line("NMGR:stage", "Failed to stage graph") + format_runtime_line("NRT:nrt_infodump", "Failure: NRT_RESOURCE in nrt_load()"), "runtime", "NRT_RESOURCE", "no semaphore"),
    "collapsed spaces": ("ERROR TDRV:tdrv_reserve Too many pages", "runtime", None, "Too many pages"),
    "an error that the runtime ignores": (format_runtime_line("TDRV:exec", "(NON-FATAL, Ignoring) late notification") + format_traceback("ValueError: bad label"), "framework", None, "bad label"),
    "a status on a later line": (format_traceback("RuntimeError: INTERNAL: From /job:a/task:0:\n2 root error(s) found.\n  (0) INTERNAL: nrt_execute: status=2, error message=\"Invalid\""), "runtime", None, "status=2"),
    "a wrapper error on a later line": (format_traceback("RuntimeError: INTERNAL: From /job:a/task:0:\n2 root error(s) found.\n  (0) INTERNAL: neuronx-cc compilation failed."), "compiler", None, "compilation failed"),
    "an exception that names a status": (format_traceback("nrtpy.NrtError: NRT_EXEC_OOB(1006)"), "runtime", "NRT_EXEC_OOB", "1006"),
    "a programming error that names the runtime": (format_traceback("AttributeError: no attribute 'nrt_close'"), "framework", None, "nrt_close"),
    "a collectives warning": (CCOM + "Net : bind failed : Address in use\n" + format_runtime_line("ENC:enc_init", "failed to init"), "runtime", None, "bind failed"),
    "a timeout alone": (TIMEOUT + TORCHRUN, "runtime", None, "execution timeout"),
    "an exception after a peer's wait": (CCOM + "Timeout waiting for RX (waited 120 sec) - retrying\n" + format_traceback("ValueError: bad label"), "framework", None, "bad label"),
    "a fault after a timeout": (TIMEOUT + format_runtime_line("TDRV:exec", "[MLA 0][NC 1] DMA TX engine 3 is in an abort state"), "driver", None, "abort state"),
    "a runtime line about the driver": (format_runtime_line("TDRV:init", "Engines are running. Please restart by reloading driver"), "driver", None, "Engines are running"),
    "a module that will not load": ("modprobe: ERROR: could not insert 'neuron': No such device", "driver", None, "could not insert"),
    "a driver that will not install": ("dpkg: error processing package aws-neuronx-dkms (--configure):\nE: Sub-process /usr/bin/dpkg returned an error code (1)", "driver", None, "aws-neuronx-dkms"),
    "a conflict in pip": ("ERROR: Cannot install a and b because these package versions have conflicting dependencies.\nERROR: ResolutionImpossible: for help", "environment", None, "Cannot install a and b"),
    "a missing module": ("/usr/bin/python3: No module named vllm", "environment", None, "vllm"),
    "a missing program": ("run.sh: line 4: accelerate: command not found", "environment", None, "accelerate"),
    "a stale lock": ("Another process must be compiling /c/m.pb, been waiting for: 95.0 minutes", "environment", None, "Another process"),
    "no write permission": (format_traceback("PermissionError: [Errno 13] Permission denied: '/var/tmp/x'"), "environment", None, "Permission denied"),
    "no host memory": ("terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc\nAborted (core dumped)", "environment", None, "bad_alloc"),
    "a wrong option": ("usage: train.py [-h]\ntrain.py: error: unrecognized arguments: --bf17\n" + TORCHRUN, "framework", None, "--bf17"),
    "a bare assert in pytest": (">       assert loss < 2\nE       assert 7 < 2\nFAILED t.py::test_loss - assert 7 < 2", "framework", None, "assert 7 < 2"),
    "a traceback on one line": ('File "t.py", line 3, in f raise X RuntimeError: Invalid device', "framework", None, "Invalid device"),
    "an unconventional exception name": (format_traceback("huggingface_hub.Gated: ask for access"), "framework", None, "ask for access"),
    "an unknown launcher": ("".join(f"<<w3>> {line}\n" for line in format_traceback("ValueError: bad label").splitlines()), "framework", None, "bad label"),
    "colours without their escape": ("[34mValueError: bad label[0m", "framework", None, "ValueError: bad label"),
    "the first of a chain": (format_traceback("OSError: no file") + "\nThe above exception was the direct cause of the following exception:\n\n" + format_traceback("RuntimeError: load failed"), "framework", None, "no file"),
    "a lookup that was handled": (format_traceback("KeyError: 'x'") + "\nDuring handling of the above exception, another exception occurred:\n\n" + format_traceback("ValueError: unknown model"), "framework", None, "unknown model"),
    "a native exception": ("terminate called after throwing an instance of 'c10::Error'\n  what():  sizes differ\nAborted (core dumped)", "framework", None, "sizes differ"),
    "a native exception with no message": ("terminate called after throwing an instance of 'c10::Error'\nAborted (core dumped)", "unknown", None, "c10::Error"),
    "a kill": ("step 1\nrun.sh: line 3:  812 Killed                  python t.py", "unknown", None, "Killed"),
    "a support ticket request": ("Tile is not allocated - Please open a support ticket at x\n" + FAILED, "compiler", None, "Tile is not allocated"),
    "the compiler's console": ("root = a/b\n2025-03-04T10:11:12Z Shapes do not tile\n" + FAILED, "compiler", None, "Shapes do not tile"),
    "a fatal line before an abort": ("F0304 10:11:12.345678   812 pjrt.cc:66] Plugin is too old\n    @ 0x7f3a\nAborted (core dumped)", "framework", None, "Plugin is too old"),
    "an exception after a progress bar": (format_traceback(" 10%|#  | 1/10 [00:01<00:09]ValueError: bad label"), "framework", None, "ValueError: bad label"),
    "an exception split across lines": (format_traceback("    main()ValueError\n: bad label") + TORCHRUN, "framework", None, "ValueError: bad label"),
    "an exception that SageMaker quotes": ('UnexpectedStatusException: AlgorithmError: ExecuteUserScriptError: ExitCode 1 ErrorMessage "ValueError: bad label', "framework", None, "ValueError: bad label"),
    "a peer's timeout in gloo": (format_traceback("RuntimeError: [gloo/tcp.cc:81] Timed out waiting 1800000ms") + format_traceback("ValueError: bad label"), "framework", None, "bad label"),
    "a program's last output": ("Error: no such task\n" + TORCHRUN, "unknown", None, "no such task"),
    "a launcher alone": (TORCHRUN, "unknown", None, "exitcode: 1"),
}  # fmt: skip

HEALTHY = {
    "nothing": "",
    "a look-alike code": "[SHA256] 3f2a\n[TENSOR] loaded\n[ABC123] ready\n",
    "a compiler warning": "[WARNING] [NCC_WXYZ001] slow transposes\nCompiler status PASS\n",
    "no EFA on one node": CCOM + "NET/OFI aws-ofi-nccl initialization failed\n" + CCOM + "OFI plugin initNet() failed is EFA enabled?\n",
    "a runtime warning": format_runtime_line("TDRV:notification", "Error notifications found: FP_UNDERFLOW", "WARN"),
    "a normal start": format_runtime_line("NRT:nrt_infodump", "Failure: NRT_SUCCESS in nrt_init()", "INFO"),
    "an optional import": "WARNING 03-04 10:11:12 ops.py:14] Failed to import from vllm._C with ModuleNotFoundError(\"No module named 'vllm._C'\")\n",
    "no CUDA": "W tensorflow/dso_loader.cc:64] Could not load dynamic library 'libcudart.so'; dlerror: cannot open shared object file\n",
    "quoted source": '    raise RuntimeError("neuronx-cc failed with 70")\n    assert ok, "[INTERNAL_ERROR] [NCC_INKI016] bad"\n',
    "a destructor": "Exception ignored in: <function X.__del__>\n" + format_traceback("TypeError: not callable"),
    "a retry that worked": format_traceback("ConnectionError: reset") + "step 1 loss=2.0\nstep 2 loss=1.9\n",
    "a wait that ended": CCOM + "Timeout waiting for RX (waited 120 sec) - retrying\nTraining complete\n",
    "a short wait for a lock": "Another process must be compiling /c/m.pb, been waiting for: 2.0 minutes\n",
    "an optional program": "run.sh: line 2: lspci: command not found\nTraining complete\n",
    "pip's dependency resolver warning": "ERROR: pip's dependency resolver does not currently take into account all the packages\n",
    "a request that a server refused": format_traceback("ValueError: too long") + 'INFO:  "POST /v1/chat HTTP/1.1" 200 OK\n',
    "tests of errors": "t.py::test_a[No space left on device] PASSED\nXFAIL t.py::test_b - [TEN404] Internal tensorizer error\n",
    "a zero exit status": "Subcommand returned with exitcode=0\nINFO:Neuron:Compile command returned: 0\n",
}  # fmt: skip


@pytest.mark.parametrize("name", CAUSES)
def test_cause_has_expected_kind_code_and_message(name):
    log, kind, code, expected_text = CAUSES[name]
    (failure,) = diagnose_failures(log)
    assert (failure.kind, failure.code) == (kind, code)
    assert expected_text in failure.message


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_log_has_no_failures(name):
    assert diagnose_failures(HEALTHY[name]) == []


def test_no_literal_signature_is_shadowed():
    plain = [signature for signature in SIGNATURES if not signature.pattern]
    assert [find_signature(signature.anchor) for signature in plain] == plain


@pytest.mark.parametrize(
    ("log", "states_cause"),
    [
        ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-03-04T10:11:12 DUE TO TIME LIMIT ***", True),
        ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-03-04T10:11:12 ***", False),
        (format_runtime_line("NRT:nrt_infodump", "Failure: NRT_RESOURCE in nrt_load()"), True),
        (format_runtime_line("NRT:nrt_infodump", "Failure: NRT_FAILURE in nrt_init()"), False),
        (format_traceback("KeyboardInterrupt"), True),
        (TORCHRUN, False),
    ],
)  # fmt: skip
def test_summary_with_cause_is_not_wrapper_error(log, states_cause):
    assert diagnose_cause(log).envelope != states_cause


def test_stop_request_sets_stopped():
    assert diagnose_cause(
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-03-04T10:11:12 ***"
    ).stopped
    assert diagnose_cause("loading\n", exit_code=143).stopped
    assert not diagnose_cause("loading\n", exit_code=137).stopped


def test_signature_at_traceback_end_has_source_and_counts_once():
    (failure,) = diagnose_failures(format_traceback("store.Full: No space left on device"))
    assert (failure.source, failure.count) == (SourceLocation("/home/ana/train.py", 7), 1)


def test_shell_error_after_traceback_has_no_source():
    failure = diagnose_cause(
        format_traceback("ValueError: x") + "run.sh: line 4: neuron-ls: command not found"
    )
    assert "neuron-ls" in failure.message
    assert failure.source is None


@pytest.mark.parametrize("prefix", ["[TEN404] Internal tensorizer error:", "SG-ERROR: Tiling:"])
def test_compiler_message_continues_after_colon(prefix):
    assert diagnose_cause(f"{prefix}\ntile is too wide\n").message.endswith(":\ntile is too wide")
    assert diagnose_cause(f"{prefix}\na\nb\nReason: no room\n").message.endswith(
        ":\nReason: no room"
    )


def test_source_is_innermost_user_frame():
    library = '  File "/opt/v/lib/python3.10/site-packages/torch/nn.py", line 9, in f\n    g()\n'
    log = format_traceback(library + "ValueError: bad label")
    assert diagnose_cause(log).source == SourceLocation("/home/ana/train.py", 7)
    assert scan_log(log).environments == ("/opt/v/lib/python3.10/site-packages",)


def test_failed_compile_references_its_graph():
    (diagnosis,) = diagnose_logs(
        [scan_log(WRAPPER + "[TEN404] (_sine.7) Internal tensorizer error")]
    )
    assert diagnosis.references.compile == ("neuronx-cc", "compile", "--target=trn1", HLO)
    assert diagnosis.references.paths == (HLO,)
    assert "MODULE_1234567890123+0a1b2c3d" in diagnosis.references.keys


def test_compiler_log_replaces_wrapper_error():
    job = format_traceback("RuntimeError: neuronx-cc failed with 70")
    assert diagnose_cause(job).envelope
    (failure,) = diagnose_failures(job, get_case_log("ten404-compiler-logfile"))
    assert (failure.code, failure.envelope, failure.log) == ("TEN404", False, "1.log")


def test_compiler_crash_combines_code_and_preceding_error():
    crash = "[F134] neuronx-cc terminated abnormally\n"
    logs = [
        format_traceback(f"AssertionError: bad {detail}", "neuronxcc/driver/Job.py") + crash
        for detail in ("tile", "loop")
    ]
    (failure,) = diagnose_failures(logs[0] + FAILED)
    assert (failure.code, failure.message) == (
        "F134",
        "neuronx-cc terminated abnormally\nAssertionError: bad tile",
    )
    assert failure.fingerprint != diagnose_cause(logs[1]).fingerprint


def test_failure_code_ignores_peer_timeout_status():
    fault = format_runtime_line("TDRV:exec", "failed to run gather, due to out-of-bound access")
    dumps = (
        format_runtime_line("NRT:nrt_infodump", f"Failure: NRT_{name} in nrt_execute()")
        for name in ("TIMEOUT", "EXEC_OOB")
    )
    assert diagnose_cause(fault + "".join(dumps)).code == "NRT_EXEC_OOB"


def test_cached_failure_sets_cached():
    assert diagnose_cause(get_case_log("cached-failed-neff")).cached
    assert not diagnose_cause(get_case_log("mfp002-wraps-nla001")).cached


def test_distinct_errors_are_separate_failures():
    failures = diagnose_failures(
        "[TEN404] Internal tensorizer error: A:x\n[NLA001] Unhandled exception with message: y\n"
    )
    assert [failure.code for failure in failures] == ["TEN404", "NLA001"]


def test_repeated_line_count_includes_skipped_lines():
    (failure,) = diagnose_failures("[TEN404] Internal tensorizer error: A:x\n" * 5000)
    assert failure.count == 5000


def test_error_is_fatal_after_repeated_recoveries():
    error = format_traceback("OSError: read failed")
    assert (
        diagnose_cause((error + "step 1 loss=2\nstep 2 loss=1\n") * 50 + error).message
        == "OSError: read failed"
    )


def test_precedence_orders_node_failures():
    logs = [
        get_case_log("hardware-fault-on-one-rank-mpirun"),
        get_case_log("f137-oom-logfile"),
        format_traceback("ValueError: x"),
        TIMEOUT,
        TORCHRUN,
    ]
    order = [diagnose_cause(log).precedence for log in logs]
    assert order == sorted(set(order))


@pytest.mark.parametrize(
    ("line", "time"),
    [
        (format_runtime_line("NRT:nrt_init", "no"), "2025-03-04T10:11:12"),
        ("2025-03-04T10:11:12.5Z [TEN404] Internal tensorizer error", "2025-03-04T10:11:12Z"),
        ("03/04/2023 01:11:12 PM ERROR [neuron-cc]: SG-ERROR: no", "2023-03-04T13:11:12"),
        ("ValueError: no", None),
    ],
)
def test_failure_time_is_line_timestamp(line, time):
    assert diagnose_cause(line).time == time


def test_exit_status_resolves_ambiguous_log():
    caught = format_traceback("OSError: read failed") + "Training complete\n"
    assert diagnose_cause(caught, exit_code=1).message == "OSError: read failed"
    assert diagnose_failures(format_traceback("OSError: read failed"), exit_code=0) == []
    silent = diagnose_cause("loading\n", exit_code=137)
    assert (silent.kind, silent.precedence) == ("unknown", Precedence.SILENT)
    assert "SIGKILL" in silent.message


def test_exception_matched_by_header_and_signature_counts_once():
    log = 'Traceback (most recent call last):\n  File "t.py", line 3, in <module>\n    f()\nKeyboardInterrupt\n'
    assert [(failure.message, failure.count) for failure in diagnose_failures(log)] == [
        ("KeyboardInterrupt", 1)
    ]


@pytest.mark.parametrize(
    "template",
    [
        ">>> [POST] 2026-07-07T10:06:40.148590+00:00 {} <<<",
        "[eval] [main] 2026-07-07 10:06:40,148: {}",
    ],
)
@pytest.mark.parametrize(
    "message", ["stopped by RayTaskError(RuntimeError('lost'))", "cannot open the tile"]
)
def test_cause_omits_timestamp_decoration(template, message):
    assert diagnose_cause(template.format(message) + "\n").message == message


@pytest.mark.parametrize(
    ("log", "expected_message"),
    [
        ("ValueError: no /a/\nb/\nmodel.pt is there\n", "ValueError: no /a/b/model.pt is there"),
        ("ValueError: size must equal\nmax_size (8)\n", "ValueError: size must equal max_size (8)"),
        ("ValueError: no /a/\nExiting.\n", "ValueError: no /a/"),
    ],
)
def test_wrapped_excerpt_is_joined(log, expected_message):
    assert diagnose_cause(log).message == expected_message


@pytest.mark.parametrize(
    "header", ["TDRV:build_ring  ", format_runtime_line("TDRV:build_ring", "").rstrip("\n")]
)
def test_failed_allocation_outranks_failed_execution(header):
    message = "Failed to allocate memory for dma ring for queue q0"
    wrapper = "RuntimeError: Failed to schedule neff execution. status=1 message=Unknown\n"
    [failure] = diagnose_failures(f"{header}{message}\n{wrapper}")
    assert (failure.kind, failure.message) == ("runtime", message)
