//! The user-space side of `bpf/transmit.bpf.c`, which sends from inside the kernel (Linux 5.18).

use std::cell::UnsafeCell;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libbpf_rs::libbpf_sys;
use nix::unistd::{getpid, gettid};

use super::bpf::{Loaded, Shared, embedded};
use crate::port::os::{self, checked};
use crate::port::pacer::{MAX_BURST, Pacer};
use crate::port::{Gauge, Handed, Job, Link, Remote, Role, SelfPaced};
use crate::units::{Family, FrameSize, Pps};
use crate::wire::flows::Flows;
use crate::wire::stream::{Hop, Stream};
use crate::wire::tag::TrialId;
use crate::wire::writer::{FrameWriter, Odometer};

/// A signal is the only way to end the system call early. Nothing else here uses this one.
const WAKE: i32 = libc::SIGURG;
const CHECK_FRAMES: u64 = 16;

#[repr(C)]
struct Variables {
    gauge: Gauge,
    work: UnsafeCell<Work>,
}

// SAFETY: other threads touch only the gauge. `work` is reached through `&mut BpfSender` alone,
// and by the program, which runs only inside a call from there.
unsafe impl Sync for Variables {}

#[derive(Clone, Copy)]
#[repr(C)]
struct Work {
    pacer: Pacer,
    odometer: Odometer,
    /// Frames that the pacer has granted, and that are yet to be written.
    credit: u64,
    next_stamp_ns: u64,
    calls: u64,
    port: u32,
    /// 0 for untagged frames.
    trial: u32,
    ip_at: u32,
    is_ipv6: u32,
    ip_sum: u32,
    udp_sum: u32,
    frame_bytes: u32,
    sent_at: u32,
    template: [u8; Role::JUMBO_ABOVE],
}

struct Handle {
    variables: Shared<Variables>,
    thread: AtomicI32,
}

impl Remote for Handle {
    fn gauge(&self) -> &Gauge {
        &self.variables.gauge
    }

    fn wake(&self) {
        // SAFETY: plain integers. If the thread has ended, the call fails and does nothing.
        unsafe {
            libc::syscall(libc::SYS_tgkill, getpid().as_raw(), self.thread.load(SeqCst), WAKE)
        };
    }
}

pub struct BpfSender {
    program: OwnedFd,
    port: u32,
    handle: Arc<Handle>,
}

impl BpfSender {
    pub fn load(port: u32) -> Result<Self> {
        static HANDLED: OnceLock<bool> = OnceLock::new();
        let handle = || signal_hook::flag::register(WAKE, Arc::new(AtomicBool::new(false))).is_ok();
        ensure!(*HANDLED.get_or_init(handle), "cannot handle SIGURG");
        let loaded = Loaded::new(embedded!("transmit"))?;
        // SAFETY: `Variables` is integers alone, as atomics or in an UnsafeCell.
        let variables = unsafe { Shared::map(&loaded.map(".bss")?) }?;
        let handle = Arc::new(Handle { variables, thread: AtomicI32::new(0) });
        Ok(Self { program: loaded.program()?, port, handle })
    }

    /// Sends a few frames to the port's own MAC, which no station takes, and checks that the
    /// port counted them: the kernel does not tell when it fails to send such frames.
    pub fn check_against_counters(&mut self, link: &dyn Link) -> Result<()> {
        let transmitted = || -> Result<u64> {
            Ok(link.state()?.statistics.context("the port has no counters")?.transmitted)
        };
        let state = link.state()?;
        let stream = Stream {
            hop: Hop { from: state.mac, to: state.mac, vlan: None },
            flows: Flows::bsdrp(Family::Ipv4).first_only(),
            frames: FrameSize::MIN.into(),
            dont_fragment: false,
        };
        let writer = FrameWriter::new(&stream, TrialId::random(), 0..1);
        let phases = [(Pps(1.0), Duration::ZERO); 2];
        let mut work =
            self.work(&Job { writer, pacer: Pacer::new(phases, 0, 0.0), timed: false })?;
        work.credit = CHECK_FRAMES;
        let before = transmitted()?;
        self.store(work);
        // One at a time, since the kernel readies its dispatcher, slowly, for any longer run.
        (0..CHECK_FRAMES)
            .try_for_each(|_| self.call(&work, 1))
            .context("this kernel does not let BPF send frames")?;
        // Counters of a NIC follow its interrupts, or a timer.
        let (start, patience) = (Instant::now(), if state.speed.is_some() { 2500 } else { 20 });
        while transmitted()? < before + CHECK_FRAMES {
            ensure!(
                start.elapsed() < Duration::from_millis(patience),
                "the port's counters do not show the frames that BPF sent (on veth, the peer \
                 needs XDP or GRO)"
            );
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    fn work(&self, job: &Job) -> Result<Work> {
        let state = job.writer.state().context("BPF sends frames of one size only")?;
        let frame = job.writer.template();
        let mut template = [0; Role::JUMBO_ABOVE];
        template
            .get_mut(..frame.len())
            .context("too large a frame for BPF")?
            .copy_from_slice(frame);
        Ok(Work {
            pacer: job.pacer,
            odometer: state.odometer,
            credit: 0,
            next_stamp_ns: if job.timed { 0 } else { u64::MAX },
            calls: 0,
            port: self.port,
            trial: state.trial.map_or(0, |trial| trial.0),
            ip_at: state.ip_at as u32,
            is_ipv6: (state.family == Family::Ipv6).into(),
            ip_sum: state.shape.ip_sum.into(),
            udp_sum: state.shape.udp_sum.into(),
            frame_bytes: frame.len() as u32,
            sent_at: 0,
            template,
        })
    }

    fn store(&mut self, work: Work) {
        // SAFETY: see `Variables`.
        unsafe { self.handle.variables.work.get().write_volatile(work) };
    }

    /// Runs the program `repeat` times, or until a signal comes.
    fn call(&mut self, work: &Work, repeat: i32) -> io::Result<()> {
        let mut options = libbpf_sys::bpf_test_run_opts {
            sz: size_of::<libbpf_sys::bpf_test_run_opts>() as _,
            data_in: work.template.as_ptr().cast(),
            data_size_in: work.frame_bytes,
            repeat,
            flags: libbpf_sys::BPF_F_TEST_XDP_LIVE_FRAMES,
            batch_size: MAX_BURST as u32,
            ..Default::default()
        };
        let program = self.program.as_raw_fd();
        // SAFETY: `options` is whole, and the template outlives the call.
        match checked(unsafe { libbpf_sys::bpf_prog_test_run_opts(program, &mut options) }) {
            Err(fault) if fault.kind() != io::ErrorKind::Interrupted => Err(fault),
            _ => Ok(()),
        }
    }
}

impl SelfPaced for BpfSender {
    fn remote(&self) -> Arc<dyn Remote> {
        self.handle.clone()
    }

    fn run(&mut self, job: Job) -> Result<Handed> {
        let work = self.work(&job)?;
        self.store(work);
        self.handle.thread.store(gettid().as_raw(), SeqCst);
        let start_ns = os::now_ns();
        while self.handle.gauge().stop.load(SeqCst) == 0 {
            // The kernel reads -1 as 2³² − 1 runs, which last a minute or more.
            self.call(&work, -1).context("cannot send from BPF")?;
        }
        // SAFETY: see `Variables`.
        let done = unsafe { self.handle.variables.work.get().read_volatile() };
        let batch_ns = (os::now_ns() - start_ns) * MAX_BURST as u64 / done.calls.max(1);
        Ok(Handed {
            frames: self.handle.gauge().sent.load(SeqCst) - done.credit,
            unsent: None,
            emptied: Duration::ZERO,
            longest_stall: done.pacer.longest_stall(),
            hand_over: Duration::from_nanos(batch_ns),
        })
    }
}
