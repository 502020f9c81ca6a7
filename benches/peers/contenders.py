"""The command line of each contender, with the fastest settings that were found for it."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from rig import FAR_ADDRESS, FAR_MAC, IN_FAR, OTHER_CPU, SENDING_CPU

HEADER_BYTES = 42
FLAT_OUT = 100_000_000
PINNED = f"taskset -c {SENDING_CPU}"
IPERF3_SERVER = f"{IN_FAR} taskset -c {OTHER_CPU} iperf3 --server --bind {FAR_ADDRESS}"


@dataclass(frozen=True)
class Ours:
    binary: str

    def trial(self, frame: int, pps: int, seconds: float, flags: str) -> str:
        cpus = "" if "--cpus" in flags else f"--cpus {SENDING_CPU}"
        return (
            f"{shlex.quote(self.binary)} trial --json -t near {cpus} -s {frame - HEADER_BYTES}"
            f" --pps {pps} --seconds {seconds} {flags}"
        )

    def sending(self, frame: int, flags: str, pps: int = FLAT_OUT, seconds: float = 60) -> str:
        return self.trial(frame, pps, seconds, f"--send-only -d {FAR_MAC} {flags}")

    def counting(self, frame: int, seconds: float, flags: str = "", pps: int = FLAT_OUT) -> str:
        return self.trial(frame, pps, seconds, f"-r far --bridged {flags}")

    def sockets(self, frame: int, seconds: float) -> str:
        ends = f"--rx-host netns:far --to {FAR_ADDRESS} --queues 1 --cpus {SENDING_CPU}"
        return (
            f"{shlex.quote(self.binary)} trial --json {ends} -l 1000G -s {frame - HEADER_BYTES}"
            f" --pps {FLAT_OUT // 2} --seconds {seconds}"
        )

    def selftest(self, seconds: float, flags: str) -> str:
        ports = f"-t near -r far --cpus {SENDING_CPU}"
        return f"{shlex.quote(self.binary)} selftest --json {ports} --seconds {seconds} {flags}"


def testpmd(port: str, cpu: int, options: str, huge_pages: bool = False) -> str:
    """In zero-copy mode it needs huge pages, since its buffers would cross small ones."""
    memory = "--in-memory --iova-mode va" if huge_pages else "--no-huge -m 512"
    return (
        f"dpdk-testpmd --lcores 0@{OTHER_CPU},1@{cpu} {memory} --no-pci"
        f" --file-prefix {port} --vdev net_af_xdp0,iface={port},busy_budget=0"
        f" -- --total-num-mbufs=16384 --auto-start {options}"
    )


def testpmd_sending(frame: int, huge_pages: bool = False) -> str:
    options = f"--forward-mode=txonly --txpkts={frame} --burst=32 --eth-peer=0,{FAR_MAC}"
    return testpmd("near", SENDING_CPU, options, huge_pages)


def testpmd_counting() -> str:
    return testpmd("far", OTHER_CPU, "--forward-mode=rxonly --burst=64")


def trafgen(frame: int, pps: int | None = None, flat_out: str = "--gap 0") -> str:
    packet = f"eth(da={FAR_MAC}), ipv4(sa=198.18.10.1, da=198.19.10.1), udp(sp=2001, dp=2001)"
    Path("/run/trafgen.cfg").write_text(f"{{ {packet}, fill(0, {frame - HEADER_BYTES}) }}\n")
    pacing = f"--gap {10**9 // pps}ns" if pps else flat_out
    # It pins itself to CPU 0, and is kept from changing the machine's sysctls and interrupts.
    return (
        f"trafgen --no-sock-mem --notouch-irq --no-cpu-stats --cpus 1 --dev near"
        f" --conf /run/trafgen.cfg {pacing}"
    )


def xdp_trafficgen(options: str = "") -> str:
    """Debian 13's, with its own libraries. It sends IPv6 frames of 64 bytes."""
    root = Path(__file__).resolve().parents[2] / "target/xdp-tools/usr"
    libraries = root / "lib/x86_64-linux-gnu"
    loader = [str(libraries / "ld-linux-x86-64.so.2"), "--library-path", str(libraries)]
    program = shlex.join([*loader, str(root / "sbin/xdp-trafficgen")])
    return f"{PINNED} {program} udp --dst-mac {FAR_MAC} {options} near"


def pktgen(frame: int) -> str:
    script = Path(__file__).with_name("pktgen.sh")
    return shlex.join([str(script), str(SENDING_CPU), str(frame), FAR_MAC])


def iperf3(frame: int, pps: int | None = None, flat_out: str = "0") -> str:
    payload = frame - HEADER_BYTES
    pacing = f"{pps * payload * 8} --pacing-timer {10**6 // pps}" if pps else flat_out
    return f"{PINNED} iperf3 --client {FAR_ADDRESS} --udp --length {payload} -t 60 -b {pacing}"
