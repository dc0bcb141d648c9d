"""MPI through mpi4py, for the driver: it takes cases as the C programs do, and answers in seconds."""

import argparse
import math
import os
import socket
import statistics
import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

BATCHES = 5
WINDOW = 64

world = MPI.COMM_WORLD
other = 1 - world.rank

# What to repeat, and how many messages or calls one repetition makes.
Step = tuple[Callable[[], object], int]


def ping_pong(send: Callable[[], object], receive: Callable[[], object]) -> Step:
    first, second = (send, receive) if world.rank == 0 else (receive, send)
    return lambda: (first(), second()), 2


def latency(size: int) -> Step:
    out, into = np.ones(size, "u1"), np.ones(size, "u1")
    return ping_pong(lambda: world.Send(out, other), lambda: world.Recv(into, other))


def pickled(size: int) -> Step:
    message = {"step": 1, "data": bytes(size)}
    return ping_pong(lambda: world.send(message, other), lambda: world.recv(source=other))


def stream(size: int) -> Step:
    data, nothing = np.ones(size, "u1"), np.ones(0, "u1")
    post, answer = (world.Isend, world.Recv) if world.rank == 0 else (world.Irecv, world.Send)

    def window() -> None:
        MPI.Request.Waitall([post(data, other) for _ in range(WINDOW)])
        answer(nothing, other)

    return window, WINDOW


def allreduce(size: int) -> Step:
    mine, total = np.ones(size // 8), np.ones(size // 8)
    return lambda: world.Allreduce(mine, total), 1


def alltoall(size: int) -> Step:
    out, into = np.ones(size * world.size, "u1"), np.ones(size * world.size, "u1")
    return lambda: world.Alltoall(out, into), 1


def allgather_pickled(size: int) -> Step:
    mine = bytes(size)
    return lambda: world.allgather(mine), 1


BENCHMARKS = {each.__name__: each for each in (latency, pickled, stream, allreduce, alltoall, allgather_pickled)}


def time_batch(step: Callable[[], object], steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        step()
    return float(world.allreduce(time.perf_counter() - start, MPI.MAX))


def measure(request: str, seconds: float) -> float:
    name, size = request.split(":")
    step, count = BENCHMARKS[name](int(size.rstrip("KM")) << {"K": 10, "M": 20}.get(size[-1], 0))
    time_batch(step, 1)
    goal, steps = seconds / BATCHES, 1
    while (taken := time_batch(step, steps)) < goal / 2:
        steps = math.ceil(steps * min(goal / taken, 16))
    return statistics.median(time_batch(step, steps) for _ in range(BATCHES)) / steps / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millis", type=float, required=True)
    parser.add_argument("--serve", required=True, help="the driver's socket")
    options = parser.parse_args()
    with socket.socket(socket.AF_UNIX) as driver:
        driver.connect(options.serve)
        link = driver.makefile("rw")
        print(os.getpid(), file=link, flush=True)
        while request := link.readline().strip():
            print(measure(request, options.millis / 1000), file=link, flush=True)


main()
