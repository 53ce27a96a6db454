"""The `merge` command."""

import pytest

from tests.support.cli_runner import COMPILER_ERROR, FAILING_GRAPH, BundleResult, write_files
from tests.support.fakes import generate_secret
from tests.support.slurm import COLLECTIVE_TIMEOUT_ERROR


def create_node_bundle(cli, name, log, *arguments, driver="2.22.2.0"):
    root = write_files(
        cli.directory / name,
        {"etc/hostname": name, "sys/module/neuron/version": driver, "job.log": log},
    )
    return cli.create_bundle(
        "--root",
        root,
        "--log",
        root / "job.log",
        *arguments,
        env={"NEURON_BUNDLE_KEY": "one for the job"},
    )


def test_merge_ranks_root_cause_first_and_reports_outlier_node(cli):
    waiting_paths = [
        create_node_bundle(cli, f"pod-{n}", COLLECTIVE_TIMEOUT_ERROR).path for n in range(3)
    ]
    failing_bundle = create_node_bundle(
        cli,
        "pod-3",
        f"2025-10-06T02:18:00Z {COMPILER_ERROR}",
        "--issue",
        "--hlo",
        FAILING_GRAPH,
        driver="2.20.28.0",
    )
    truncated_path = cli.write_file("cut.zip", failing_bundle.path.read_bytes()[:999])
    bundle = cli.create_bundle("merge", *waiting_paths, failing_bundle.path, truncated_path)
    name = failing_bundle.report["system"]["host"]
    assert [(item["code"], len(item["nodes"])) for item in bundle.report["failures"]] == [
        ("TEN404", 1),
        (None, 3),
    ]
    assert bundle.failure["nodes"] == [name]
    assert [node["collected"] for node in bundle.report["nodes"]] == [True] * 4 + [False]
    assert f"3 nodes: driver 2.22.2.0; 1 node ({name}): 2.20.28.0" in bundle.issue
    assert [bundle.read_text(item) for item in bundle.members if item.endswith("job.log")] == [
        failing_bundle.read_text("logs/job.log"),
        COLLECTIVE_TIMEOUT_ERROR,
    ]
    assert bundle.members[bundle.graphs[0]] == failing_bundle.members[failing_bundle.graphs[0]]
    assert b"pod-3" not in bundle.read_public_bytes()
    assert "4 of 5 collected" in cli("inspect", bundle.path, "--html", "page.html").stdout_text
    assert (
        "nodes: (none) -> 5" in cli("diff", failing_bundle.path, bundle.path, status=1).stdout_text
    )
    cli.install_program("neuronx-cc", f"printf '%s' '{COMPILER_ERROR}'; exit 70")
    cli("replay", bundle.path)
    cli("shrink", bundle.path, "-o", "small.zip")
    assert len(BundleResult(cli.directory / "small.zip").report["nodes"]) == 5


def test_merge_orders_equal_precedence_failures_by_time(cli):
    late = create_node_bundle(
        cli, "pod-0", "2025-10-06T02:19:00Z [NCC_EVRF029] Operation sort is not supported\n"
    )
    early = create_node_bundle(cli, "pod-1", f"2025-10-06T02:18:00Z {COMPILER_ERROR}")
    assert cli.create_bundle("merge", late.path, early.path).failure["code"] == "TEN404"


@pytest.mark.integration  # slow
def test_merge_respects_max_size_and_prioritizes_failing_node(cli):
    logs = [
        "".join(generate_secret("step {x60}\n", f"{n} {line}") for line in range(12_000))
        for n in range(4)
    ]
    bundle_paths = [
        create_node_bundle(
            cli, f"pod-{n}", log + (COLLECTIVE_TIMEOUT_ERROR if n else COMPILER_ERROR)
        ).path
        for n, log in enumerate(logs)
    ]
    bundle = cli.create_bundle("merge", *bundle_paths, "--max-size", "200kB")
    assert bundle.path.stat().st_size <= 200_000
    assert sum(path.stat().st_size for path in bundle_paths) > 200_000
    assert bundle.members["logs/job.log"] == BundleResult(bundle_paths[0]).members["logs/job.log"]
    assert all(
        bundle.read_text(name).endswith(COLLECTIVE_TIMEOUT_ERROR)
        for name in bundle.members
        if name.startswith("nodes/")
    )


def test_merge_redacts_hosts_retained_by_keep_identities(cli):
    write_files(cli.empty_directory, {"etc/hosts": "10.0.0.8 bigcorp-trn-08\n"})
    log = cli.write_file("a.log", f"ValueError: lost bigcorp-trn-08\n{COLLECTIVE_TIMEOUT_ERROR}")
    passphrase_env = {"NEURON_BUNDLE_PASSPHRASE": "between us"}
    cli(
        "--root",
        cli.empty_directory,
        "--log",
        log,
        "--encrypt",
        "--keep-identities",
        "-o",
        "kept",
        env=passphrase_env,
    )
    [encrypted_path] = (cli.directory / "kept").iterdir()
    assert "lost bigcorp-trn-08" in cli("inspect", encrypted_path, env=passphrase_env).stdout_text
    assert (
        b"bigcorp"
        not in cli.create_bundle(
            "merge", encrypted_path, "--issue", env=passphrase_env
        ).read_public_bytes()
    )
