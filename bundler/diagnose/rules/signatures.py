"""Signatures of known failure lines. Add a row to recognise another; the first match wins."""

import re
from functools import lru_cache
from typing import NamedTuple

from bundler.diagnose.outcomes import Recovery, Termination
from bundler.diagnose.precedence import Precedence
from bundler.model.report import FailureKind

SignatureRow = str | tuple[str, str]  # an anchor, or an anchor and a pattern


class Signature(NamedTuple):
    """The pattern and classification of one known failure line."""

    description: str
    anchor: str  # literal text that the line contains
    pattern: str  # must also match, where the anchor alone is too common
    kind: FailureKind
    precedence: Precedence
    recovery: Recovery  # POSSIBLE if healthy jobs also log it
    states_cause: bool  # unlike other wrapper errors and launcher messages
    termination: Termination | None
    is_logged_as_warning: bool  # so a warning level does not show that the job handled it

    def is_match(self, text: str) -> bool:
        return self.anchor in text and re.search(self.pattern, text) is not None

    def strip_prefix(self, text: str) -> str:
        """Return `text` from the start of this signature's match. The text before it varies."""
        start = max(text.find(self.anchor), 0)
        if self.pattern and (match := re.search(self.pattern, text)):
            start = min(start, match.start())
        return text[start:]


def _build_signatures(
    kind: FailureKind,
    precedence: Precedence,
    rows_by_description: dict[str, list[SignatureRow]],
    *,
    recovery: Recovery = Recovery.IMPOSSIBLE,
    states_cause: bool = False,
    termination: Termination | None = None,
    is_logged_as_warning: bool = False,
) -> list[Signature]:
    attributes = (kind, precedence, recovery, states_cause, termination, is_logged_as_warning)
    signatures = []
    for description, rows in rows_by_description.items():
        for row in rows:
            anchor, pattern = (row, "") if isinstance(row, str) else row
            signatures.append(Signature(description, anchor, pattern, *attributes))
    return signatures


USAGE_ERROR = "error: (?:argument |unrecognized arg|the following arg|invalid choice)"
CACHED_FAILURE_PHRASES = (
    "Got a cached failed neff",
    "compilation error for this graph in the previous run",
)
_ACCESS_ERROR = "(?:[Nn]o such|Permission denied|Operation not perm)"
_NOT_EFA_OR_RETRY = r"(?!.{0,200}(?:OFI|EFA|[Rr]etry))"
_RUNTIME_CALL = r"(?:nrt_\w{1,40}:?|(?:load|execute) the model)"
_NO_QUOTED_EXCEPTION = r'^(?!.*ErrorMessage "[\w.]{1,200}Error: )'
_FATAL_SIGNALS = (
    "Segmentation fault", "Aborted", "Floating point exception", "Bus error", "Illegal instruction",
)  # fmt: skip

SIGNATURES = (
    *_build_signatures("driver", Precedence.HARDWARE, {
        "Device memory is faulty": ["Uncorrectable memory error", "Uncorrectable HBM memory error"],
        "The device reports a fault": ["is in an abort state", "NEURON_HW_ERR="],
    }),
    *_build_signatures("driver", Precedence.CAUSE, {
        "A run met faulty device memory": [("NRT_EXEC_HW_ERR_", r"NRT_EXEC_HW_ERR_\w{0,20}_UE\b")],
    }),
    *_build_signatures("driver", Precedence.CAUSE, {
        "There is no driver or no device, which compiling does not need": [
            "Unable to determine Neuron Driver version", "This instance has no neuron devices",
            "No neuron device available", "Failed to discover neuron devices",
            "Unable to read device information from the driver", "!(num_devices > 0)",
        ],
    }, recovery=Recovery.POSSIBLE),
    *_build_signatures("driver", Precedence.CAUSE, {
        "The driver does not fit the runtime": [
            "Unable to read compatible Driver version",
            "is not compatible with the installed aws-neuron",
        ],
        "The job cannot get a device": [
            "Could not open the nd", "Cannot find Neuron devices",
            ("error gathering device information", "/dev/neuron"),
            "Insufficient aws.amazon.com/neuron",
        ],
        "The kernel module does not load": [
            "Module neuron not found", ("could not insert ", r"neuron(?:'|\.ko)"),
        ],
        "The kernel module is in use, so it cannot be removed": ["Cannot unload neuron module"],
        "The driver is too old": ["requires Neuron Driver version"],
        "A device file is missing or forbidden": [
            ("/dev/neuron", rf"/dev/neuron\S{{0,8}} {_ACCESS_ERROR}"),
        ],
        "DKMS cannot start to build": [
            ("Your kernel headers for", "cannot be found"), "Error! pre_install failed",
        ],
    }),
    *_build_signatures("runtime", Precedence.CAUSE, {
        "The runtime is out of memory": [
            "Failed to alloc DEVICE memory", "Failed to alloc HOST memory",
            ("Failed to allocate ", r"\(alignment: "), "Failed to allocate memory for dma ring",
        ],
        "The cores are taken": ["Core(s) not available"],
        "The NEFF is too new for the runtime": [
            (" are not supported.", "NEFF version"), "NEFF version mismatch",
            "Unsupported hardware operator code",
        ],
        "An index is out of bounds on the device": [
            "due to out-of-bound access", "DGE) out-of-bound access",
        ],
        "The runtime is closed, or was forked": ["Incompatible runtime state"],
        "A custom operator crashed": ["GPSIMD EXCEPTION OCCURRED"],
        "The replica groups do not fit the devices": [
            "Unsupported topology", "does not have myself",
            "has less channels than this replica group",
        ],
        "The notification queue overflowed": ["potentially caused by DGE notifications"],
        "A run produced NaN": ["INFER_ERROR_SUBTYPE_NUMERICAL"],
        "The device does not answer at start-up": ["Timestamp program stop timeout"],
        "Collectives cannot be set up": [
            ("Too many open files", "CCOM WARN"), ("Unable to run multi-", " workload"),
            "Invalid NCCL_COMM_ID",
        ],
    }),
    *_build_signatures("environment", Precedence.CAUSE, {
        "PyPI's placeholder is installed": ["WRONG PACKAGE"],
        "A shared library is missing": [
            "Error opening libnccom.so", "error while loading shared libraries",
        ],
        "A program of the SDK is not on PATH": [
            "compiler binary does not exist", "neuronx-cc is not installed",
            "No such file or directory: 'libneuronpjrt-path'",
            ("No such file or directory: 'neuron", r"'neuronx?-cc'"),
            (": command not found", r"neuron[\w-]{0,30}: command|torchrun: command"),
            (": not found", r"neuronx?-cc: not"),
        ],
    }),
    *_build_signatures("environment", Precedence.CAUSE, {
        "The disk is full": ["No space left on device", "Disk quota exceeded"],
        "The host is out of files or memory": ["Too many open files", "Cannot allocate memory"],
        "A binary was built against other libraries": [
            "undefined symbol: ", ("version `GLIBC", "' not found"),
            "module compiled against API version", "numpy.dtype size changed",
        ],
        "pip, apt or yum cannot install a package": [
            "No matching distribution found for", "Unable to locate package",
            "have conflicting dependencies", "is not a supported wheel",
            "requires a different Python", "externally-managed-environment",
            "No match for argument: ", "have unmet dependencies",
            ("' was not found", r"^E: (?:Version|Release) '"),
            ("is not signed", "^E: The repository"), "Held packages were changed",
            ("No package ", r"^No package \S+ available"),
        ],
        "Python cannot find what it was told to run": [
            (": No module named ", r"python[\d.]{0,5}: No module"),
            ("can't open file ", r"\[Errno "),
        ],
    }, recovery=Recovery.POSSIBLE),
    *_build_signatures("environment", Precedence.ERROR, {
        "Ray has no node with the requested resources, and waits indefinitely": [
            "could not find a node type to satisfy",
        ],
    }, recovery=Recovery.POSSIBLE, is_logged_as_warning=True),
    *_build_signatures("compiler", Precedence.CAUSE, {
        "The graph is too large": [
            "Too many instructions after unroll", "Compiler generated too many instructions",
        ],
        "An operator is not supported": [
            "The following operators are not implemented", "Neuron compile failed.",
            "unsupported HLO opcode", "CustomCallOp unsupported target",
            "Unsupported CustomCall target",
        ],
        "The compiler made an invalid instruction": [
            "generates invalid ISA instruction", "failed assertion check",
        ],
        "The compiler refuses its arguments": [
            ("-cc: error: ", r"neuronx?-cc: "), ("-cc compile: error: ", r"neuronx?-cc "),
        ],
        "The Inf1 back end failed": ["SG-ERROR: ", "ERROR (Spiller): "],
        "The model will not fit in device memory": [("Estimated peak HBM usage (", "exceeds")],
    }),
    *_build_signatures("runtime", Precedence.SYMPTOM, {
        "A collective operation did not end": [
            "suspected hang in collectives operation", "missing collectives status",
            "NRT_EXEC_HW_ERR_COLLECTIVES",
        ],
        "A run timed out": [
            "Failure: NRT_TIMEOUT", "Missing infer_status notification",
            "waiting for execution completion notification",
            (" timeout (", r"(?:execution|inference) timeout \(\d"),
        ],
    }),
    *_build_signatures("runtime", Precedence.SYMPTOM, {
        "A peer is silent": [
            "Timeout waiting for RX", "Timeout waiting for incoming connection",
            "Waiting on barrier proxy task",
        ],
        "The ranks did not meet": [
            ("Socket Timeout", "Error"), "ailed to meet rendezvous", ("Timed out waiting ", "gloo"),
            ("Timed out after ", "waiting for clients"), ("wait timeout after ", "Error"),
            "client socket has timed out", "RendezvousTimeoutError", "RendezvousConnectionError",
        ],
    }, recovery=Recovery.POSSIBLE),
    *_build_signatures("runtime", Precedence.SYMPTOM, {
        "A peer went away": [
            "onnection closed by remote peer", "Connection closed by peer",
            ("Connection reset by peer", r"CCOM|c10d|gloo|Dist\w{1,20}Error|RuntimeError"),
            ("Broken pipe", r"c10d|gloo|Dist\w{1,20}Error"), "Failed to recv, got 0 bytes",
        ],
    }, recovery=Recovery.POSSIBLE, termination=Termination.PEER_LOSS),
    *_build_signatures("runtime", Precedence.HINT, {
        "The driver could not allocate device memory": ["neuron:mc_alloc: device mempool"],
        "An assertion failed in the runtime": [("/KaenaRuntime/", "Assertion")],
    }),
    *_build_signatures("runtime", Precedence.ERROR, {
        "A call to the runtime failed": [
            ("NRTD response code", "NERR_"), (" status=", rf"{_RUNTIME_CALL} status=[1-9]"),
        ],
    }),
    *_build_signatures("runtime", Precedence.ERROR, {
        "Collectives find no network interface": [
            "no socket interface found", "No interface found in the same subnet",
        ],
        "Collectives warn of a failure, but not of EFA, which a single node can do without": [
            ("CCOM WARN ", rf"CCOM WARN {_NOT_EFA_OR_RETRY}(?=.{{0,200}}(?i:fail|unable))"),
        ],
    }, recovery=Recovery.POSSIBLE),
    *_build_signatures("compiler", Precedence.ERROR, {
        "MLIR reports an error": [
            (": error: ", r"(?:^loc\(.{0,400}\)|\.(?:mlir|hlo|py):\d{1,9}:\d{1,6}): error: "),
            ("'nisa.", r"(?:^|error: )'nisa\.\w{1,60}' op "),
            ("failed to legalize", "error: (?:.{1,1000}: )?failed to legalize"),
        ],
    }),
    *_build_signatures("driver", Precedence.HINT, {
        "The driver's package does not install": [
            "Bad return status for module build", (": error: ", r"^/var/lib/dkms/aws-neuron"),
            ("error processing package ", r"aws-neuronx?-dkms"),
        ],
    }),
    *_build_signatures("framework", Precedence.ERROR, {
        "argparse refuses the arguments": [("error: ", rf"^(?:[^:]{{1,200}}: )?{USAGE_ERROR}")],
        "A bare assert failed under pytest": [("  assert ", r"^E +assert ")],
    }, recovery=Recovery.POSSIBLE),
    *_build_signatures("runtime", Precedence.WRAPPER_ERROR, {
        "The runtime names its status": [("Failure: NRT_", r"Failure: NRT_(?!SUCCESS|FAILURE)")],
    }, states_cause=True),
    *_build_signatures("runtime", Precedence.WRAPPER_ERROR, {
        "The runtime failed to start, load or run": [
            ("Failure: NRT_", "Failure: NRT_FAILURE"), "Neuron Runtime could not be initialized",
            "Failed to load NN: ", "Inference completed with err", "Notifications not initialized",
            "TDRV not initialized", "Failed to initialize devices", ("[NRTD:", r"\] error: [1-9]"),
        ],
    }),
    *_build_signatures("compiler", Precedence.HINT, {
        "The compiler, or a tool that it runs, died": [
            "neuronx-cc failed with -9", "Compile command returned: -9",
            ("with neuronx-cc exited with error", r"code: (?:137|-9)\b"),
            ("Backend exited with code ", r"code -?[1-9]"),
            "(neuron compiler) process ", "(neuron compiler) crashed",
            ("Killed process ", r"\((?:walrus_driver|neuronx?-cc|hlo2penguin)\)"),
            ("Failed command ", "hlo2|neuron|walrus"),
        ],
        "A pass failed": [
            "Transformation error on operator", ("Assertion failure: ", "bir::|walrus|neuron"),
        ],
        "Some operator is unknown": [("neuronx-cc list-operators", r"(?i)\b(?:run|use|see)\b")],
    }),
    *_build_signatures("environment", Precedence.HINT, {
        "A process was killed for its memory": ["ut of memory: Killed process", "OOMKilled"],
        "Slurm lost a node": ["error: Node failure on "],
        "Slurm saw a process killed for its memory": [("kill event", "oom.kill")],
    }),
    *_build_signatures("compiler", Precedence.WRAPPER_ERROR, {
        "The cache holds a failed compile": [*CACHED_FAILURE_PHRASES],
        "A framework's call to the compiler failed": [
            "Failed compilation with ",
            ("Compilation failed for ", r"after \d+ retries|-cc\b|\.pb\b"),
            ("neuronx-cc failed with ", r"with -?\d"),
            ("returned non-zero exit status", r"neuronx?-cc\b"),
            ("died with <Signals", r"neuronx?-cc\b|Command ''"),
            ("' failed:", r"neuronx?-cc\W{1,4}compile"),
            "RunNeuronCCImpl: ", "neuronx-cc compilation failed",
        ],
        "A compile left no NEFF": [
            "Could not read NEFF from", ("NOT_FOUND: ", r"\.neff; "), "with neff bytes as None",
            "Neuron executable (neff) is empty",
        ],
        "The compiler ended in failure": [
            "An Internal Compiler Error has occurred", "Compiler status ERROR",
            "Compiler status FAIL", ("Compile command returned: ", r"returned: -?[1-9]"),
            ("returned with exitcode=", r"exitcode=-?[1-9]"),
        ],
        "Tracing for Inf1 could not compile a part of the model": [
            "falling back to native python function call",
            "failed with the following command line call",
            "No operations were successfully partitioned", "Failed to fuse subgraph",
        ],
        "A parallel compile had failures": [("failed compilations: ", r"compilations: [1-9]")],
        "The compiler's crash report says where to look": [
            ("Command line: ", r"^Command line: +\S{0,300}neuronx?-cc "),
            "Diagnostic logs stored in",
        ],
    }),
    *_build_signatures("unknown", Precedence.CRASH, {
        "Python or the C++ library gave up": [
            "Fatal Python error: ", "terminate called after throwing",
            "terminate called without an active",
        ],
        "A shell reports a fatal signal": [
            (name, rf"{name} *\(core dumped|^{name}$") for name in _FATAL_SIGNALS
        ],
        "A native assertion failed": [("' failed.", r"Assertion [`']"), "Non-OK-status: "],
        "glibc found memory corrupted": [
            "double free or corruption", "(): invalid pointer", "corrupted size vs. prev_size",
            "corrupted double-linked list", "stack smashing detected",
        ],
        "Rust or Go panicked": ["' panicked at ", ("panic: ", "^panic: "), "http: panic serving "],
        "A signal handler reports a crash": [(" received by PID ", r"\*\*\* SIG(?!TERM|INT)")],
        "Jupyter's kernel died": ["kernel appears to have died", "Kernel crashed while executing"],
        "A shell reports a signal amid other output": [
            ("Segmentation fault", r"(?:^|(?<=[\d:] ))Segmentation fault(?:$|  |: | python)"),
            ("Killed", r"(?:^|(?<=[.\]])|(?<=[\d:] ))Killed(?:$|  | python| torchrun)"),
        ],
        "A launcher's child died by a signal that is no request to stop": [
            ("terminated with signal SIG", r"SIG(?!TERM|INT)"), "exited on signal ",
        ],
        "A native check failed": [("Check failed: ", r"^(?:F |Check failed)")],
    }),
    *_build_signatures("numerics", Precedence.ERROR, {
        "NxD's logits are out of tolerance": [("Test failed at batch ", r"^Test.*\d token \d")],
    }),
    *_build_signatures("framework", Precedence.LAUNCHER, {
        "An exception relays the failure of a worker or a child": [
            "failed in the TorchScript interpreter", ("in DataLoader worker process", "Caught "),
            "RayTaskError", "CalledProcessError: Command", "CellExecutionError:",
            "PapermillExecutionError:", ("BackendCompilerFailed: ", "raised:$"),
        ],
        "Python names the statement of a failed lazy import, and then the error": [
            (" import of '", r"ImportError: \w{1,20} import of .* during resolution"),
        ],
        "pytest sums up a failed test": [("FAILED ", r"^FAILED \S{1,300}::")],
    }, recovery=Recovery.POSSIBLE),
    *_build_signatures("environment", Precedence.LAUNCHER, {
        "An installer sums up its failure": [
            "ResolutionImpossible", "subprocess-exited-with-error", "Could not build wheels for",
            "/dpkg returned an error code",
        ],
        "Docker, Slurm or a shell could not start something": [
            "Error response from daemon", "sbatch: error: ", ": command not found",
        ],
        "A lock in the compile cache has been held for an hour or more": [
            ("must be compiling", r"waiting for:? (?:[6-9]\d|\d{3,6})(?:\.\d+)? min"),
        ],
    }, recovery=Recovery.POSSIBLE),
    *_build_signatures("unknown", Precedence.LAUNCHER, {
        "A worker of torch, Python or Ray failed": [
            "ChildFailedError:", "ProcessExitedException:",
            "ProcessRaisedException:", "BrokenProcessPool:", "RayActorError:",
            "ActorDiedError:",
        ],
        "A model server lost its engine": [
            "EngineCore failed to start", "Engine core initialization failed",
            "Engine process failed to start", "EngineDeadError:", "Error when initializing model",
            "ShardCannotStart", "WorkerProc initialization failed", "died unexpectedly",
            "Backend worker process died",
        ],
        "A step of an image's build failed": [
            "returned a non-zero code: ", "did not complete successfully: exit code",
        ],
        "SageMaker reports a failure": [
            "An error occurred (ModelError)", ("UnexpectedStatusException:", _NO_QUOTED_EXCEPTION),
            ("ExecuteUserScriptError", _NO_QUOTED_EXCEPTION),
        ],
        "A task of asyncio, mpirun or srun failed": [
            ("ExceptionGroup: ", "sub-exception"), "Primary job  terminated normally",
            ("srun: error: ", r"tasks? [\d,-]+: "),
        ],
    }),
    *_build_signatures("unknown", Precedence.LAUNCHER, {
        "Slurm cancelled the job, and says why": [
            ("*** JOB ", "CANCELLED.* DUE TO [A-Z]"), ("*** STEP ", "CANCELLED.* DUE TO [A-Z]"),
        ],
        "The user pressed Ctrl-C": [("KeyboardInterrupt", r"^KeyboardInterrupt:?$")],
        "torchrun was asked to stop": [(" got signal: ", r"Process \d+ got signal")],
    }, states_cause=True, termination=Termination.STOP_REQUEST),
    *_build_signatures("unknown", Precedence.LAUNCHER, {
        "Slurm cancelled the job": [("*** JOB ", "CANCELLED"), ("*** STEP ", "CANCELLED")],
    }, termination=Termination.STOP_REQUEST),
    *_build_signatures("unknown", Precedence.LAUNCHER, {
        "A container or a CI step failed": [
            ("exited with code ", r"^[\w.-]+ exited with code [1-9]"),
            ("completed with exit code ", r"code [1-9]"),
        ],
    }),
)  # fmt: skip


@lru_cache(maxsize=1024)
def find_signature(text: str) -> Signature | None:
    """Return the first signature that matches `text`, or None."""
    return next((signature for signature in SIGNATURES if signature.is_match(text)), None)
