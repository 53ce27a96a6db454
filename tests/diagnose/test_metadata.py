"""Extraction of machine and job metadata from a log."""

import pytest

from bundler.diagnose.scan.metadata_patterns import parse_cached_compiler_version
from tests.diagnose.support import scan_log


@pytest.mark.parametrize(
    ("text", "field", "expected"),
    [
        ("Running on AMI ami-0123456789abcdef0", "ami", "ami-0123456789abcdef0"),
        ("Running in region usw2-az4", "region", "us-west-2"),
        ("Running in region apne1-az2", "region", "ap-northeast-1"),
        ("Running in region eu-central-1a", "region", "eu-central-1"),
        ("Python version 3.10.12", "python_version", "3.10.12"),
        ("on ml.inf2.24xlarge", "instance_type", "inf2.24xlarge"),
        ("trn1.2xlarge or trn1.32xlarge", "instance_type", None),
        ("neuronx-cc compile --target=trn1", "instance_type", None),
        ("step 3 loss=2.5", "workload", "Training"),
        ("{'train_batch_size': 8, 'prefill_chunk_size': 64}", "workload", "Training"),
        ("    warm_ms = prefill_sweep(", "workload", "Inference"),
        ("    ids = model.generate(**inputs)", "workload", "Inference"),
        ("Model:  black-forest-labs/FLUX.2-klein-4B", "model", "black-forest-labs/FLUX.2-klein-4B"),
        ("Loading openai/whisper-large-v3...", "model", "openai/whisper-large-v3"),
        ("see https://github.com/google/re2", "model", None),
        ("the form was prefilled", "workload", None),
        ("$ vllm serve acme/tiny-1b", "workload", "Inference"),
        ("$ vllm serve acme/tiny-1b", "model", "acme/tiny-1b"),
        ("(v) ana@box:~$ python a.py\n$ python b.py\nValueError: x\n$ python c.py", "command", "python b.py"),
        ("args: Namespace(name='yolox-s', devices=1)", "model", "yolox-s"),
        ("{'model_type': 'qwen3', 'task_type': 'causal-lm'}", "model", "qwen3"),
        ('  File "/v/transformers/models/whisper/modeling_whisper.py", line 3', "model", "whisper"),
        ("Namespace(name='bertram', arch='harbor')", "model", None),
        ("[sft] /v/bin/python -m torch.distributed.run a.py --lr 1\nValueError: x", "command", "/v/bin/python -m torch.distributed.run a.py --lr 1"),
        ("Running command: torchrun --nproc_per_node 2 a.py", "command", "torchrun --nproc_per_node 2 a.py"),
        ("To convert it, run python convert.py --help", "command", None),
        ("CalledProcessError: Command '['python', 'a.py', '--x', 'b c']' returned non-zero exit status 1.", "command", "python a.py --x 'b c'"),
        ("CalledProcessError: Command '['python', 'a.py', '--model-id', 'org/m-1']' died with 9", "model", "org/m-1"),
        ("usage: a.py [--model-name MODEL_NAME]", "model", None),
        ('  File "/home/a/b.py", line 3, in train_steps', "workload", "Training"),
        ("$ python -m pip list", "command", None),
        ("Subcommand returned with exitcode=70", "compiler_exit", 70),
        ("dumped to /tmp/neuron-core-dump/dt-1-cid-2/a.log", "core_dumps", ("/tmp/neuron-core-dump/dt-1-cid-2",)),
        ("failed (exitcode: 1) local_rank: 0 (pid: 9) of binary: /opt/v/bin/python3", "environments", ("/opt/v",)),
        ("2025-03-04T10:11:12Z INFO 8 [root]: neuronx-cc compile g.pb -O1", "compile", ("neuronx-cc", "compile", "g.pb", "-O1")),
    ],
)  # fmt: skip
def test_metadata_field_is_extracted(text, field, expected):
    assert getattr(scan_log(text + "\n"), field) == expected


@pytest.mark.parametrize("version", ["2.14.227.0+2d4f85be", "2.0.0.20584a0+7e9d34c43"])
def test_cache_path_gives_same_version_in_log_and_on_disk(version):
    path = f"/var/tmp/neuron-compile-cache/neuronxcc-{version}/MODULE_1/model.neff"
    (package,) = scan_log(f"Using a cached neff at {path}\n").packages
    assert package.version == parse_cached_compiler_version(path) == version


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("# Stack: torch_neuronx 2.11.3, neuronx-cc 2.25.3371", ["neuronx-cc", "torch-neuronx"]),
        ("pip: {'torch': '2.14.0', 'neuronx-cc': '2.28.7.0+8f'}", ["neuronx-cc", "torch"]),
        ("this requires torch-neuronx 2.1.2, neuronx-cc 2.15.1", []),
    ],
)
def test_versions_in_one_line_are_read(line, expected):
    assert [package.name for package in scan_log(line + "\n").packages] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("torch 2.9.1", {"torch": "2.9.1"}),
        ("[env] transformers=4.57.6 device=xla", {"transformers": "4.57.6"}),
        ("stack: torch==2.9.1, trl: 0.24.0", {"torch": "2.9.1", "trl": "0.24.0"}),
        ("this flag is ignored since torch 2.4.0", {}),
    ],
)
def test_banner_versions_are_packages(text, expected):
    assert {package.name: package.version for package in scan_log(text).packages} == expected
