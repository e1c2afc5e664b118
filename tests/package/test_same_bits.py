"""One result from Python and C++, on every back end, and over threads, processes and ranks."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import egg


def new_optimizer(threads=None):
    params = {"w": np.zeros((500, 70)), "b": np.zeros(500)}
    return egg.Optimizer(params, sigma=0.05, population=22, threads=threads)


def score(members):
    x = (np.array(members.indices)[:, None] // 2 * np.arange(70) % 11) / 8
    return -np.abs(members.linear("w", x, "b") - 1).max(1, initial=0)


def score_away(members):
    return score(members), members


def score_one(member):
    return member["w"][0].max() + member["b"][1]


def trained(step, threads=None):
    optimizer = new_optimizer(threads)
    while optimizer.steps < 4:
        step(optimizer)
    return optimizer.weights_hash


def alone():
    return trained(lambda optimizer: optimizer.tell(score(optimizer.ask())), threads=2)


def test_python_reaches_the_weights_of_the_example_in_cpp(program):
    printed = subprocess.check_output(program("EGG_REAL_EXAMPLE"), text=True)
    optimizer = egg.Optimizer(
        {"w": np.zeros((64, 80)), "b": np.zeros(64)}, sigma=0.05, noise="low-rank"
    )
    # std::minstd_rand multiplies by 48,271, modulo a prime.
    count, prime = optimizer.population // 2 * 80, 2**31 - 1
    powers, state = np.array([pow(48_271, i + 1, prime) for i in range(count)]), 1
    while optimizer.steps < 2000:
        draws = powers * state % prime
        state = draws[-1]
        x = (draws % 257 / 128 - 1).astype(np.float32).reshape(-1, 80).repeat(2, axis=0)
        errors = np.abs(optimizer.ask().linear("w", x, "b") - 2 * x[:, :64])
        optimizer.tell(-errors.cumsum(1, float)[:, -1])
    assert printed.split()[-1] == optimizer.weights_hash


def test_every_back_end_gives_the_same_weights():
    assert len(egg.backends()) > 1
    for name in egg.backends():
        environment = os.environ | {"EGG_BACKEND": name}
        printed = subprocess.check_output([sys.executable, __file__], env=environment, text=True)
        assert printed.strip() == alone()


def test_threads_may_each_run_and_tell_a_slice():
    def step(optimizer):
        parts = optimizer.ask().split(5)
        list(pool.map(lambda part: optimizer.tell(score(part), part), parts))

    with ThreadPoolExecutor(3) as pool:
        assert trained(step) == alone()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_may_run_members_or_slices_or_a_whole_optimiser(method):
    def by_slices(optimizer):
        for fitness, part in pool.imap_unordered(score_away, optimizer.ask().split(3)):
            optimizer.tell(fitness, part)

    def by_members(mapping):
        return trained(lambda optimizer: optimizer.tell(mapping(score_one, optimizer.ask())))

    expected = alone()  # starts OpenMP's threads before the fork
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert trained(by_slices) == expected
        assert by_members(pool.map) == by_members(map)
        assert pool.apply(alone) == expected


def on_ranks():
    from mpi4py import MPI

    comm = MPI.COMM_WORLD

    def step(optimizer):
        fitness = score(optimizer.ask(comm=comm))
        # One rank's mistake must stop them all, and lose nothing.
        with pytest.raises(ValueError, match="rank 1: got 1 fitnesses"):
            optimizer.tell([0] if comm.rank == 1 else fitness, comm=comm)
        optimizer.tell(fitness, comm=comm)

    def step_by_fitness_alone(optimizer):
        part = optimizer.ask().split(comm.size)[comm.rank]
        optimizer.tell(np.concatenate(comm.allgather(score(part))))

    assert trained(step, threads=1) == alone()
    assert len(set(comm.allgather(trained(step_by_fitness_alone, threads=1)))) == 1
    unlike = egg.Optimizer({"w": np.zeros(3)}, sigma=1, seed=comm.rank)
    with pytest.raises(ValueError, match="same parameters and options"):
        unlike.tell(unlike.ask(comm=comm)["w"][:, 0], comm=comm)
    Path(f"rank-{comm.rank}").touch()


def test_ranks_make_the_step_of_one_process(program):
    pytest.importorskip("mpi4py")
    launcher = Path(program("EGG_MPIEXEC"))
    environment = os.environ | {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "^tcp,openib,ofi,uct",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "LD_LIBRARY_PATH": f"{launcher.parents[1]}/lib:{os.environ.get('LD_LIBRARY_PATH', '')}",
    }
    command = [launcher, "-n", "3", sys.executable, "-m", "mpi4py", __file__, "ranks"]
    subprocess.run(command, env=environment, check=True, timeout=300)
    assert sorted(path.name for path in Path().glob("rank-*")) == ["rank-0", "rank-1", "rank-2"]


if __name__ == "__main__":
    print(on_ranks() if sys.argv[1:] else alone())
