"""The web page's speed targets. Exits with 1 if one is missed.

python benchmarks/web.py
"""

import http.client
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil

import simulator as sim
from run import FLAGS, MACHINE, MOESIM

SETUP = MACHINE | {"model": "gpt-oss-120b", "flags": FLAGS, "own": "yes"}
MOVES, VISITORS, SECONDS_BETWEEN_MOVES = 1000, 20, 0.1


class Visitor:
    def __init__(self, url: str):
        self.connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)
        self.seconds: list[float] = []
        self.failures = 0

    def ask(self, path: str, **body: object) -> None:
        start = time.perf_counter()
        try:
            self.connection.request(
                "POST", f"/api/{path}", json.dumps({"setup": SETUP, **body}).encode()
            )
            self.failures += "error" in json.loads(
                self.connection.getresponse().read().splitlines()[-1]
            )
        except (OSError, http.client.HTTPException):
            self.failures += 1
            self.connection.close()
        self.seconds.append(time.perf_counter() - start)

    def slide(self, move: int) -> None:
        self.ask("tune", moves={"placement": move % 37})


def python_seconds() -> float:
    start = time.process_time()
    for move in range(MOVES):
        flags = f"-ngl 99 -ncmoe {move % 37} -c 4096"
        sim.predict(SETUP["model"], sim.machine(**MACHINE), flags).to_dict()
    return time.process_time() - start


def server_seconds(visitor: Visitor, server: psutil.Process) -> float:
    before = sum(server.cpu_times()[:2])
    for move in range(MOVES):
        visitor.slide(move)
    visitor.connection.close()  # or the server would, while it is idle
    return sum(server.cpu_times()[:2]) - before


def crowd(url: str) -> list[Visitor]:
    """They move their sliders for as long as the last one's search takes."""
    *sliding, buyer = (Visitor(url) for _ in range(VISITORS + 1))
    with ThreadPoolExecutor(VISITORS + 1) as pool:
        search = pool.submit(buyer.ask, "buy", budget="6000")

        def keep_sliding(visitor: Visitor) -> None:
            while not search.done():
                visitor.slide(len(visitor.seconds))
                time.sleep(SECONDS_BETWEEN_MOVES)

        list(pool.map(keep_sliding, sliding))
    return [*sliding, buyer]


def main() -> int:
    command = [*MOESIM, "serve", "--port", "0", "--no-browser", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            url, server = json.loads(process.stdout.readline())["url"], psutil.Process(process.pid)
            alone = Visitor(url)
            pairs = [(server_seconds(alone, server), python_seconds()) for _ in range(3)]
            *sliding, buyer = crowd(url)
        finally:
            process.terminate()
    served, direct = map(min, zip(*pairs, strict=True))
    waits = sorted(seconds for visitor in sliding for seconds in visitor.seconds)
    failures = sum(visitor.failures for visitor in (alone, buyer, *sliding))
    results = [
        ("a slider's answer / the same in Python, CPU time", served / direct, 2),
        ("its median wait, ms", 1000 * statistics.median(alone.seconds), 50),
        (f"failures among {len(waits):,} moves of {VISITORS} visitors and a search", failures, 0),
        ("their 95th percentile wait, ms", 1000 * waits[len(waits) * 95 // 100], None),
        ("that search, s", buyer.seconds[0], None),
    ]
    for name, value, most in results:
        target = "" if most is None else f"at most {most} {'MISSED' * (value > most)}"
        print(f"{name:58} {value:8.2f}   {target}")
    return int(any(most is not None and value > most for _, value, most in results))


if __name__ == "__main__":
    sys.exit(main())
