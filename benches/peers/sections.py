"""The tester beside its peers. docs/performance.md explains each section; scripts/benchmark runs it."""

import argparse
import json
import os
import platform
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from pathlib import Path
from statistics import median
from typing import Any

import contenders
import rig
from contenders import Ours

PACED_PPS = 50_000


@dataclass(frozen=True)
class Bench:
    ours: Ours
    rounds: int
    seconds: float

    def compare(self, title: str, entries: dict[str, Callable[[], float]], base: str) -> None:
        """Runs the entries in turn, round after round, and prints their rates."""
        rates: dict[str, list[float]] = {name: [] for name in entries}
        faults: dict[str, str] = {}
        for _ in range(self.rounds):
            for name in [name for name in entries if name not in faults]:
                try:
                    rates[name].append(entries[name]() / 1e6)
                except rig.CannotRun as fault:
                    faults[name] = str(fault)
        working = [name for name in entries if name not in faults]
        base = base if base in working else working[-1]
        print(f"\n{title}: Mpps, median (least to most), and median ratio to {base}")
        for name, found in rates.items():
            if name in faults:
                print(f"  {name:22} cannot run: {faults[name]}")
                continue
            spread = f"({min(found):.3f} to {max(found):.3f})"
            # Within a round, so that the machine's drift cancels.
            ratio = median(own / other for own, other in zip(found, rates[base], strict=True))
            print(f"  {name:22} {median(found):6.3f} {spread} {ratio:5.2f}x")

    def into_sink(self, line: Callable[[], str], queues: int = 1) -> float:
        with rig.cable(queues), rig.running(contenders.IPERF3_SERVER, "/run/server.log"):
            rig.attach_sink()
            return rig.steady_rate(line(), self.seconds)

    def our_sender(self, frame: int, flags: str, queues: int = 1) -> Callable[[], float]:
        return partial(self.into_sink, partial(self.ours.sending, frame, flags), queues)

    def our_counter(self, frame: int, flags: str = "") -> float:
        with rig.cable(far_is_here=True):
            trial = json.loads(rig.run(self.ours.counting(frame, self.seconds, flags)))
        if trial["lost"] or trial["transmit_drops"]:
            print(f"  (ours lost {trial['lost']} and dropped {trial['transmit_drops']} frames)")
        return float(trial["received"] / trial["seconds"])

    def testpmd_counter(self, frame: int) -> float:
        log = Path("/run/counter.log")
        with rig.cable(far_is_here=True):
            with rig.running(f"stdbuf -oL {contenders.testpmd_counting()}", str(log)) as counter:
                while "Press enter" not in log.read_text():
                    if counter.poll() is not None:
                        raise rig.CannotRun(rig.last_line(log.read_text()))
                    time.sleep(0.05)
                rig.run(self.ours.sending(frame, "", seconds=self.seconds))
        return int(re.findall(r"RX-packets: (\d+)", log.read_text())[-1]) / self.seconds

    def transmit(self) -> None:
        for frame in (60, 542, 1514):
            engines = ("af-xdp", "bpf", "packet")
            entries = {
                f"ours, {name}": self.our_sender(frame, f"--engine {name}") for name in engines
            }
            peers: dict[str, Callable[[int], str]] = {
                "testpmd": contenders.testpmd_sending,
                "trafgen, sendto": contenders.trafgen,
                "trafgen, ring": partial(contenders.trafgen, flat_out="--ring-size 1MiB"),
                "iperf3": contenders.iperf3,
            }
            for name, line in peers.items():
                entries[name] = partial(self.into_sink, partial(line, frame))
            self.compare(f"Sending {frame}-byte frames from one core", entries, "testpmd")

    def best(self) -> None:
        """Only for a guest, whose kernel has pktgen and lets BPF send."""
        has_nic = "near" in rig.port_names()

        def rate(line: str) -> float:
            with rig.nic() if has_nic else rig.cable():
                if not has_nic:
                    rig.attach_sink()
                return rig.steady_rate(line, self.seconds)

        engines = ("af-xdp", "bpf")
        lines = {f"ours, {it}": self.ours.sending(64, f"--engine {it}") for it in engines} | {
            "testpmd": contenders.testpmd_sending(64, huge_pages=True),
            "pktgen": contenders.pktgen(64),
        }
        if not has_nic:
            lines["xdp-trafficgen"] = contenders.xdp_trafficgen()
            lines["the same, 4970 ports"] = contenders.xdp_trafficgen("--dyn-ports 4970")
        title = f"Sending 64-byte frames from one core on {'igb' if has_nic else 'veth'}"
        self.compare(title, {it: partial(rate, line) for it, line in lines.items()}, "testpmd")

    def receive(self) -> None:
        for frame in (60, 542, 1514):
            entries: dict[str, Callable[[], float]] = {
                "ours": partial(self.our_counter, frame),
                "testpmd": partial(self.testpmd_counter, frame),
            }
            self.compare(
                f"Counting {frame}-byte frames from our fastest sender", entries, "testpmd"
            )

    def sockets(self) -> None:
        def ours(frame: int, count: str) -> float:
            with rig.cable():
                trial = json.loads(rig.run(self.ours.sockets(frame, self.seconds)))
            return float(trial[count] / trial["seconds"])

        def iperf3(frame: int, count: str, settings: str) -> float:
            line = contenders.iperf3(frame, flat_out=settings) + " --json --window 4M -t 1"
            with rig.cable(), rig.running(contenders.IPERF3_SERVER, "/run/server.log"):
                time.sleep(0.3)
                total = json.loads(rig.run(line))["end"][f"sum_{count}"]
            return float(total["bytes"] / (frame - contenders.HEADER_BYTES) / total["seconds"])

        for frame in (60, 542, 1442):
            for count in ("sent", "received"):
                entries: dict[str, Callable[[], float]] = {
                    "ours": partial(ours, frame, count),
                    "iperf3": partial(iperf3, frame, count, "0"),
                    "iperf3, in bursts": partial(iperf3, frame, count, "0/1000"),
                }
                title = f"{frame}-byte frames {count} through UDP sockets, from one core"
                self.compare(title, entries, "iperf3, in bursts")

    def esp(self) -> None:
        def counted(flags: str) -> list[float]:
            with rig.cable(far_is_here=True):
                maxima = json.loads(rig.run(self.ours.selftest(self.seconds, flags)))["maxima"]
            return [(most["sent"]["pps"] - most["lost"] / self.seconds) / 1e6 for most in maxima]

        clear, sealed = zip(*[(counted(""), counted("--peer")) for _ in range(self.rounds)])
        print("\nSending and counting ESP: Mpps, median, and its ratio to clear frames in a round")
        for at, size in enumerate(("60 bytes", "542 bytes", "the largest")):
            ratios = [own[at] / other[at] for own, other in zip(sealed, clear, strict=True)]
            spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
            print(
                f"  {size:22} {median(it[at] for it in sealed):6.3f} {median(ratios):5.2f}x {spread}"
            )

    def scale(self) -> None:
        both = f"--queues 2 --cpus {rig.OTHER_CPU},{rig.SENDING_CPU}"
        queues = {"two": self.our_sender(60, both, 2), "one": self.our_sender(60, "--queues 1", 2)}
        self.compare("Sending on several queues", queues, "one")
        flows = {"1,003,940 flows": "--source-ports 1-202", "one flow": "--one-flow"}
        entries: dict[str, Callable[[], float]] = {
            name: partial(self.our_counter, 60, flags) for name, flags in flows.items()
        }
        self.compare("Sending and counting many flows", entries, "one flow")

    def paced(self, pps: int) -> tuple[float, dict[str, Any]]:
        """The error of the rate over 5 s by the sink's own clock, and the trial's own account."""
        stride = max(1, pps // 1000)
        with rig.cable():
            rig.attach_sink(stride)
            trial = json.loads(rig.run(self.ours.sending(60, "", pps, 5)))
            times = rig.arrival_times_ns()
        return (len(times) - 1) * stride * 1e9 / (times[-1] - times[0]) / pps - 1, trial

    def accuracy(self) -> None:
        most = self.our_sender(60, "")()
        print("\nRate over 5 s by the sink's own clock: error, median (least to most)")
        for pps in (1000, 10_000, 100_000, round(most * 0.5)):
            errors = [self.paced(pps)[0] for _ in range(self.rounds)]
            print(f"  {pps:9} pps {median(errors):+.4%} ({min(errors):+.4%} to {max(errors):+.4%})")

    def limit(self) -> None:
        print("\nPacing at 90% of the maximum, which is measured before and after each round")
        print(
            "    Mpps before   after   error by the sink   by the trial's own count   longest stall"
        )
        after = self.our_sender(60, "")()
        for _ in range(2 * self.rounds):
            before, pps = after, round(after * 0.9)
            error, trial = self.paced(pps)
            after = self.our_sender(60, "")()
            print(
                f"  {before / 1e6:13.3f} {after / 1e6:7.3f} {error:+19.3%}"
                f" {trial['sent'] / 5 / pps - 1:+26.3%} {trial['longest_stall_ms']:12.1f} ms"
            )

    def gaps_us(self, line: str, stall: float = 0) -> list[float]:
        with rig.cable(), rig.running(contenders.IPERF3_SERVER, "/run/server.log"):
            rig.attach_sink(1)
            with rig.running(line) as sender:
                rig.await_traffic(sender)
                time.sleep(0.2)
                if stall:
                    os.killpg(sender.pid, signal.SIGSTOP)
                    time.sleep(stall)
                    os.killpg(sender.pid, signal.SIGCONT)
                time.sleep(1.8)
            return [(b - a) / 1e3 for a, b in pairwise(rig.arrival_times_ns())]

    def pacing(self) -> None:
        even_us = 1e6 / PACED_PPS
        lines = {
            "ours": self.ours.sending(60, "", PACED_PPS),
            "trafgen": contenders.trafgen(60, PACED_PPS),
            "iperf3": contenders.iperf3(60, PACED_PPS),
        }
        rows: dict[str, list[tuple[float, ...]]] = {name: [] for name in lines}
        for _ in range(self.rounds):
            for name, line in lines.items():
                gaps = sorted(self.gaps_us(line))
                runs = groupby(gap < even_us / 4 for gap in self.gaps_us(line, stall=0.05))
                burst = 1 + max((len(list(run)) for close, run in runs if close), default=0)
                pps = 1e6 * len(gaps) / sum(gaps)
                rows[name].append((pps, median(gaps), gaps[len(gaps) * 99 // 100], burst))
        print(f"\nGaps at {PACED_PPS} pps, {even_us} us if even; testpmd cannot pace. Medians of:")
        print("                pps   median us   99th percentile us   burst after a 50 ms stall")
        for name, found in rows.items():
            pps, middle, high, longest = (median(column) for column in zip(*found, strict=True))
            print(f"  {name:8} {pps:8.0f} {middle:11.2f} {high:20.2f} {longest:27.0f}")

    def memory(self) -> None:
        print("\nPeak resident memory, sending and counting 500,000 pps")
        for seconds in (10, 100):
            with rig.cable(far_is_here=True):
                line = shlex.split(self.ours.counting(60, seconds, pps=500_000))
                trial = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
                # wait4's figure would include this process's own memory, from before the exec.
                peak_kib = 0
                while trial.poll() is None:
                    status = Path(f"/proc/{trial.pid}/status").read_text()
                    peak_kib = max([peak_kib, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
                    time.sleep(0.2)
            outcome = f"{peak_kib / 1024:.1f} MiB" if trial.returncode == 0 else "failed"
            print(f"  {seconds:3} s trial: {outcome}")


def main() -> None:
    sections = ["transmit", "receive", "esp", "scale", "accuracy", "limit", "pacing", "memory"]
    sections.append("sockets")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - {*sections, "best"}:
        parser.error(f"there is no section {unknown.pop()}")
    rig.prepare()
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{os.cpu_count()} cores of {''.join(processor[:1])}, Linux {platform.release()}")
    print(rig.run("dpkg-query -W dpdk netsniff-ng iperf3").replace("\t", " "), end="")
    print(f"{arguments.rounds} interleaved rounds of {arguments.seconds} s")
    bench = Bench(Ours(arguments.binary), arguments.rounds, arguments.seconds)
    for section in arguments.sections or sections:
        getattr(bench, section)()


if __name__ == "__main__":
    main()
