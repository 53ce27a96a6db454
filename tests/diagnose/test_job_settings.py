"""The job's settings, as logs and commands show them."""

import pytest
from msgspec.structs import asdict

from bundler.diagnose.scan.scanner import scan_text
from tests.support.cli_runner import COMPILER_ERROR

RUNTIME_PREFIX = "2026-Jun-29 07:17:55.022330 3998:4020 ERROR   NRT:nrt_infodump        "
RUNTIME_BLOCK = "".join(
    f"{RUNTIME_PREFIX}{line}\n"
    for line in (
        "Neuron runtime information - please include in any support request:",
        "------------->8------------[ cut here ]------------>8-------------",
        "NCFW version: 2.32.7.0",
        "Cluster ID: 1368301040",
        "Nodename: quillfern",
        "LNC: 2",
        "Visible cores: 0, 1, 2, 3",
        "Environment:",
        "    NEURON_PLATFORM_TARGET_OVERRIDE=trn2",
        "-------------8<-----------[ cut to here ]-----------8<------------",
        "After: the block",
    )
)


def scan_settings(text):
    settings = asdict(scan_text("job.log", text.encode()).settings)
    return {name: value for name, value in settings.items() if value}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "Initializing a V1 LLM engine (v0.16.0) with config: dtype=torch.bfloat16, "
            "max_seq_len=640, tensor_parallel_size=2, kv_cache_dtype=fp8",
            {
                "serving_library": "vllm 0.16.0",
                "dtype": "bfloat16",
                "sequence_length": 640,
                "tensor_parallel_degree": 2,
            },
        ),
        ("> initializing pipeline model parallel size 4", {"pipeline_parallel_degree": 4}),
        ("{'tp_degree': 32, 'batch_size': 4}", {"tensor_parallel_degree": 32, "batch_size": 4}),
        ("demo --tp-degree 8 --seq-len=1024", {"tensor_parallel_degree": 8, "sequence_length": 1024}),
        ("['neuronx-cc', 'compile', '--target', 'trn2']", {"target": "trn2"}),
        ("{'n_nodes': 2, 'procs_per_node': 32}", {"node_count": 2, "processes_per_node": 32}),
        ("logs/Qwen3-8B_bf16_bs4_tp2_ol128/run.log", {"dtype": "bf16", "batch_size": 4, "tensor_parallel_degree": 2}),
        ("runs/a_bs4_tp2 batch_size=8", {"batch_size": 8, "tensor_parallel_degree": 2}),
        ("/tmp/nxd_model/a_bs4/_tp2_bk1/graph.neff", {}),
        ("world_size=1 tensor_parallel_size=2", {"tensor_parallel_degree": 2}),
        ("Torchserve version: 0.12.0", {"serving_library": "torchserve 0.12.0"}),
        ("INFO  ModelServer Starting djl-serving: 0.30.0 ...", {"serving_library": "djl-serving 0.30.0"}),
        ("| server_version                   | 2.52.0      |", {"serving_library": "tritonserver 2.52.0"}),
        ("| server_version  | 10.4.32 |", {}),
        ("2024-09-03T04:36:57.491823Z  INFO text_generation_launcher: Args {", {"serving_library": "text-generation-inference"}),
        ("[2025-12-02 12:01:15] server_args=ServerArgs(model_path='m')", {"serving_library": "sglang"}),
        ('INFO 2025-11-17 17:58:26,822 serve 1560 -- Started Serve in namespace "serve".', {"serving_library": "ray serve"}),
        ("LLM engine (v0.9.1)\nStarting djl-serving: 0.33.0 ...", {"serving_library": "vllm 0.9.1"}),
        ("Tensor Parallel Size: 2", {"tensor_parallel_degree": 2}),
        ("parallelism : world=4 tp=2 dp=2", {"world_size": 4, "tensor_parallel_degree": 2, "data_parallel_degree": 2}),
        ("train --micro-batch 2 --global-batch-size 64", {"batch_size": 2}),
        ("MAX_SEQ_LEN=4096", {"sequence_length": 4096}),
        ("[train] rank 0/32 ready", {"world_size": 32}),
        ("model has 409.0M parameters", {"parameter_count": 409_000_000}),
        ("trainable params: 1,024 || all params: 8,082,956,288", {"parameter_count": 8_082_956_288}),
        ("http=1 jobs=4 local rank 0/8", {}),
        ("> initializing tensor model parallel with size 2", {"tensor_parallel_degree": 2}),
        ("Instantaneous batch size per device = 4", {"batch_size": 4}),
        ("num_params=1,024 grad_accum_steps=8 n_layer=6", {"parameter_count": 1024, "gradient_accumulation_steps": 8, "layer_count": 6}),
        ("grad checkpointing : True\nquantization=fp8", {"features": ("quantization", "gradient checkpointing")}),
        ("speculative_config=None, quantization=None, gradient_checkpointing=False", {}),
        ("tp=80 fp=5 fn=20\nbs=4 ep=3", {"batch_size": 4}),
        ("usage: run.py [--batch-size BATCH_SIZE]", {}),
        ("ppo_mini_batch_size=16 eval_batch_size=2", {}),
        ("x = torch.zeros(batch_size, dtype=torch.int64)", {}),
        ("batch_size = 4 * world_size", {}),
        ("pip install --target trn1-libraries", {}),
    ],
)  # fmt: skip
def test_line_gives_settings(line, expected):
    assert scan_settings(f"{line}\n") == expected


def test_settings_are_those_of_the_failing_run():
    log = f"first tp_degree=2\nsecond tp_degree=8\n{COMPILER_ERROR}third tp_degree=32\n"
    assert scan_settings(log) == {"tensor_parallel_degree": 8}


def test_last_value_of_a_repeated_line_wins():
    log = "".join(f"trial batch_size={size}\n" for size in range(1, 500))
    assert scan_settings(log + COMPILER_ERROR) == {"batch_size": 499}


def test_runtime_block_is_read_without_identities():
    assert scan_settings(RUNTIME_BLOCK) == {
        "logical_nc_config": 2,
        "target": "trn2",
        "runtime": {
            "NCFW version": "2.32.7.0",
            "LNC": "2",
            "Visible cores": "0, 1, 2, 3",
            "NEURON_PLATFORM_TARGET_OVERRIDE": "trn2",
        },
    }


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("config: {'model': {'path': 'google/flan-t5-xl'}}", "google/flan-t5-xl"),
        ("Run directory: logs/Qwen2.5-0.5B-Instruct_bs16", "Qwen2.5-0.5B-Instruct"),
        ("Loading /models/Llama-3.1-8B/config.json", "Llama-3.1-8B"),
        ("Qwen2ForCausalLM has generative capabilities", None),
    ],
)
def test_line_gives_model(line, expected):
    assert scan_text("job.log", f"{line}\n".encode()).model == expected


def test_command_overrides_log(cli):
    command = "torchrun --nproc_per_node=32 train.py --batch-size 4"
    bundle = cli.bundle_log(f"batch_size=1 seq_len=128\n{COMPILER_ERROR}", "--command", command)
    settings = bundle.report["job_settings"]
    assert (settings["processes_per_node"], settings["batch_size"]) == (32, 4)
    assert (settings["sequence_length"], settings["dtype"]) == (128, None)


@pytest.mark.parametrize(
    ("name", "banner", "expected"),
    [
        ("pytorch_2_8_nxd_inference", "", "2.26.0 2.26.1 2.27.0 2.27.1 2.28.0 2.28.1"),
        ("pytorch_inference_vllm_0_32_0_1_4_0", "", "2.34.1"),
        ("pytorch_2_1", "NeuronX Compiler version 2.24.5133.0\n", "2.29.0"),
        ("pytorch_2_1", "NeuronX Compiler version 2.3.999.0\n", ""),
        ("pytorch_latest", "", ""),
    ],
)
def test_virtual_environment_narrows_release(cli, name, banner, expected):
    log = f"{banner}/opt/aws_neuronx_venv_{name}/lib/a.py:1: UserWarning: old\n{COMPILER_ERROR}"
    assert cli.bundle_log(log).report["sdk"]["releases"] == expected.split()
