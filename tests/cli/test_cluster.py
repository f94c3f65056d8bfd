"""Runs on a real Dask cluster, which these tests start on this machine."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time

import dask
import distributed
import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

from perturb import compare_edits, load_dataset, measure_error, noise_curve
from perturb._parallel import run_tasks
from perturb.cli import cluster, main
from perturb.edits import Ridge

# Dask's own: it drops sockets and coroutines when a worker or the scheduler dies.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore::ResourceWarning",
        "ignore::pytest.PytestUnraisableExceptionWarning",
        "ignore:`apply_async` is deprecated",  # joblib 1.5 warns of its own Dask backend
    ),
]
LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


def once_busy(client, action):
    """Do `action` in the background as soon as a worker has a task in hand."""

    def wait():
        for _ in range(6000):
            if busy := [worker for worker, tasks in client.processing().items() if tasks]:
                return action(busy[0])
            time.sleep(0.01)
        return None

    thread = threading.Thread(target=wait)
    thread.start()
    return thread


def test_a_cluster_that_loses_a_worker_gives_the_results_of_one_job(capsys):
    data = load_dataset("sonar")
    X, y, options = data.X[::3, :8], data.y[::3], {"train_noise": 0.02, "cv": 2, "rng": 1}

    def draws_levels_and_folds(n_jobs):
        return [
            measure_error(SVC(), X, y, draws=30, **options, n_jobs=n_jobs).to_frame(),
            noise_curve(SVC(), X, y, levels=[1, 2], draws=4, **options, n_jobs=n_jobs).to_frame(),
            compare_edits(X, y, edits=[Ridge()], repeats=1, **options, n_jobs=n_jobs).to_frame(),
        ]

    def check(*where):
        assert main(["check", "--kernel", "rbf", "--max-rows", "10", "--json", *where]) == 0
        return json.loads(capsys.readouterr().out)

    with distributed.LocalCluster(n_workers=3, **LOCAL) as local, local.get_client() as client:
        pids, stopped = client.run(os.getpid), []

        def stop(worker):
            os.kill(pids[worker], signal.SIGKILL)
            stopped.append(worker)

        stopper = once_busy(client, stop)
        with cluster.on_cluster(local.scheduler_address):
            there = draws_levels_and_folds(-1)
            assert os.getpid() not in run_tasks(os.getpid, [()] * 4, n_jobs=-1)
        stopper.join()
        assert stopped[0] not in client.nthreads()
        assert check("--scheduler", local.scheduler_address) == check("--jobs", "1")

    for theirs, ours in zip(there, draws_levels_and_folds(1), strict=True):
        pd.testing.assert_frame_equal(theirs, ours, check_exact=True)


@pytest.mark.parametrize(
    ("lost", "on_ctrl_c"),
    [("scheduler", signal.default_int_handler), ("workers", signal.SIG_IGN)],
    ids=["the scheduler", "the workers, in a background job"],
)
def test_a_cluster_that_dies_midway_is_an_error_and_no_hang(lost, on_ctrl_c, monkeypatch, request):
    before = signal.signal(signal.SIGINT, on_ctrl_c)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setattr(cluster, "_PATIENCE_MIDWAY", 0.5)
    with distributed.LocalCluster(n_workers=2, processes=False, protocol="tcp", **LOCAL) as local:
        end = local.close if lost == "scheduler" else lambda: local.scale(0)
        timer = threading.Timer(0.3, end)
        with (
            pytest.raises(ConnectionError, match="went away"),
            cluster.on_cluster(local.scheduler_address),
        ):
            timer.start()
            run_tasks(time.sleep, [(s,) for s in np.full(200, 0.3)], n_jobs=-1)
        timer.join()


def test_a_scheduler_that_dies_is_one_line():
    with distributed.LocalCluster(n_workers=2, processes=False, protocol="tcp", **LOCAL) as local:
        options = ["--max-rows", "20", "--draws", "1000000", "--scheduler", local.scheduler_address]
        command = [sys.executable, "-m", "perturb", "check", *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            assert process.stderr.readline() == "RBF: sampling\n"
            for stream in list(local.scheduler.client_comms.values()):  # with no farewell
                local.loop.add_callback(stream.abort)
            local.close()
            (line,) = process.stderr.read().splitlines()
    assert "its scheduler went away" in line
    assert process.returncode == 2


@pytest.mark.skipif(not shutil.which("openssl"), reason="it makes the certificate")
def test_tls_uses_dasks_configuration(tmp_path, capsys):
    key, cert = str(tmp_path / "key.pem"), str(tmp_path / "cert.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    subprocess.run(
        [*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True
    )
    tls = {role: {"key": key, "cert": cert} for role in ("client", "scheduler", "worker")}
    settings = {f"distributed.comm.tls.{k}": v for k, v in (tls | {"ca-file": cert}).items()}
    with dask.config.set(settings):
        local = distributed.LocalCluster(
            n_workers=2, processes=False, protocol="tls", security=distributed.Security(), **LOCAL
        )
    with local:
        assert "name the certificates" in check_on(local.scheduler_address, capsys)
        with dask.config.set(settings), cluster.on_cluster(local.scheduler_address):
            assert run_tasks(abs, [(-1,), (-2,)], n_jobs=-1) == [1, 2]


def test_a_task_that_kills_its_workers_is_an_error_and_no_hang():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(n_workers=2, **LOCAL) as local,
        pytest.raises(ConnectionError, match="kept killing workers"),
        cluster.on_cluster(local.scheduler_address),
    ):
        run_tasks(os._exit, [(1,), (1,)], n_jobs=-1)


def check_on(address, capsys):
    assert main(["check", "--max-rows", "4", "--scheduler", address]) == 2
    error = capsys.readouterr().err
    assert error.count("\n") == 1
    return error


def test_a_scheduler_that_is_unreachable_or_idle_is_named(monkeypatch, capsys):
    monkeypatch.setattr(cluster, "_PATIENCE", 1.0)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        assert "cannot be reached" in check_on(address, capsys)
        ours.listen()  # now it takes the call, and never answers
        assert "cannot be reached" in check_on(address, capsys)
    with distributed.LocalCluster(n_workers=0, **LOCAL) as local:
        assert "has no workers" in check_on(local.scheduler_address, capsys)


def test_without_dask_the_error_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install 'kernel-perturb[dask]'" in check_on("tcp://127.0.0.1:0", capsys)
