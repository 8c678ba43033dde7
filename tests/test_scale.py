"""Several processes, machines and samplers."""

import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import DEEPCODER, cli, loopback_only, own_server, query, sets

ROLLOUTS = "SELECT id, completion, reward FROM trajectories WHERE stage = '{}' AND step <= {} ORDER BY id"


def weights(workspace, stage):
    return torch.cat(
        [value.flatten() for value in load_file(workspace / "runs/tiny" / stage / "model/model.safetensors").values()]
    )


@pytest.mark.slow
def test_two_processes_store_each_rollout_once(project, trained, tmp_path):
    cli(
        "run",
        project,
        "--until",
        "grpo",
        *sets("compute.processes=2"),
        "--workspace",
        tmp_path,
        prefix=loopback_only(),
        env=own_server(),
    )
    assert query(tmp_path, "SELECT count(*), count(DISTINCT id) FROM trajectories WHERE stage = 'grpo'") == [(128, 128)]
    assert query(tmp_path, ROLLOUTS.format("sweep", 9)) == query(trained, ROLLOUTS.format("sweep", 9))
    assert query(tmp_path, "SELECT avg(reward) > 0.75 FROM trajectories WHERE stage = 'grpo' AND step > 6") == [(True,)]


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["grpo+", "dr-grpo"])
def test_two_machines_train_as_one_does(project, workspace, tmp_path, run_flow, recipe):
    settings = ["grpo.steps=2", f"grpo.recipe={recipe}"]
    other = shutil.copytree(workspace, tmp_path / "two", symlinks=True)
    run_flow(workspace, *settings, until="grpo")
    script = '"$0" join --rank 1 --workspace "$1" & w=$1; shift; "$0" run --workspace "$w" "$@"; s=$?; kill $!; exit $s'
    command = [
        "sh",
        "-c",
        script,
        *DEEPCODER,
        other,
        project,
        "--until",
        "grpo",
        *sets(*settings, "compute.machines=2"),
    ]
    subprocess.run([*loopback_only(), *command], env=own_server(), check=True, timeout=600)
    assert query(other, ROLLOUTS.format("grpo", 9)) == query(workspace, ROLLOUTS.format("grpo", 9))
    moved = (weights(workspace, "grpo") - weights(workspace, "dpo")).norm()
    assert (weights(other, "grpo") - weights(workspace, "grpo")).norm() < 0.02 * moved


@pytest.mark.slow
def test_ray_survives_the_loss_of_a_node(project, tmp_path, run_flow):
    if importlib.util.find_spec("prefect_ray") is None:
        pytest.skip("the ray extra is not installed")
    settings = ["sft.enabled=false", "sweep.problems=80", "sweep.samples=16", "sweep.shard_size=1"]
    run_flow(tmp_path / "local", *settings, until="sweep")
    command = [*DEEPCODER, "run", project, "--until", "sweep", *sets(*settings, "compute.processes=2")]
    script = [sys.executable, Path(__file__).with_name("two_ray_nodes.py"), tmp_path / "ray", *command]
    result = subprocess.run([*loopback_only(), *script], env=own_server(), capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert 0 < json.loads(result.stdout.splitlines()[-1])["shards_at_kill"] < 80
    assert query(tmp_path / "ray", ROLLOUTS.format("sweep", 99)) == query(
        tmp_path / "local", ROLLOUTS.format("sweep", 99)
    )


@pytest.mark.vllm
def test_updates_reach_a_colocated_sampler(project, tmp_path):
    settings = [
        "compute.generator=vllm",
        "prepare.validation_size=0",
        "dpo.enabled=false",
        "evaluate.enabled=false",
    ]
    cli("run", project, *sets(*settings), "--workspace", tmp_path, prefix=loopback_only(), env=own_server())
    rewards = [value for (value,) in query(tmp_path, "SELECT value FROM metrics WHERE name = 'reward' ORDER BY step")]
    assert sum(rewards[-3:]) / 3 > 0.65  # stale weights would leave the reward near a half
    # The first of a step's two updates is compared at equal weights, the second through its old log-probabilities.
    ((gap,),) = query(tmp_path, "SELECT max(value) FROM metrics WHERE name = 'sampling/sampling_logp_difference/mean'")
    assert gap < 0.02
    # The sweep ran on vLLM too, from a model that a trainer exported.
    assert query(tmp_path, "SELECT DISTINCT checkpoint[:3] FROM trajectories WHERE stage = 'sweep'") == [("sft",)]


@pytest.mark.gpu
def test_the_flow_on_cuda_in_mixed_precision(project, tmp_path):
    settings = ["compute.device=cuda", "compute.generator=transformers", "compute.gradient_checkpointing=true"]
    cli("run", project, *sets(*settings), "--workspace", tmp_path, env=own_server())
    assert query(tmp_path, "SELECT decision FROM promotions") == [("promoted",)]
    cli("run", project, *sets(*settings, "grpo.learning_rate=1e-6"), "--workspace", tmp_path, env=own_server())
    assert (weights(tmp_path, "grpo") != weights(tmp_path, "dpo")).float().mean() > 0.8
