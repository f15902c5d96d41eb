"""How ./dev chooses nvcc's host compiler, with a mock nvcc."""

import os
import subprocess

from toolchain import ROOT


def find_host_compiler(directory, accepted_compiler):
    """The mock accepts only `accepted_compiler`, or only its default if that is empty."""
    scripts = {"nvcc": f'[[ $1 == -ccbin=* ]] && ccbin=${{1##*/}}; [[ $ccbin == "{accepted_compiler}" ]]', "g++-14": ""}
    for name, script in scripts.items():
        (directory / name).write_text(f"#!/usr/bin/env bash\n{script}\n", encoding="utf-8")
        (directory / name).chmod(0o755)
    environment = {"PATH": f"{directory}:{os.environ['PATH']}", "root": str(directory)}
    command = ["bash", "-euc", f"source '{ROOT}/scripts/tools.sh'; find_host_compiler"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_the_default_is_kept_if_nvcc_accepts_it(tmp_path):
    result = find_host_compiler(tmp_path, "")
    assert (result.returncode, result.stdout) == (0, "")


def test_an_older_compiler_is_chosen_if_nvcc_refuses_the_default(tmp_path):
    result = find_host_compiler(tmp_path, "g++-14")
    assert (result.returncode, result.stdout) == (0, f"{tmp_path}/g++-14\n")


def test_one_line_says_what_to_install_if_nvcc_refuses_every_compiler(tmp_path):
    result = find_host_compiler(tmp_path, "none")
    [message] = result.stderr.splitlines()
    assert result.returncode == 1 and "Install g++-12" in message
