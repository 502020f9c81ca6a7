//! A thread that repeats one step for as long as its owner lives.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{Builder, JoinHandle};

/// Dropping it waits for the step that is under way.
pub struct Repeating {
    is_over: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Repeating {
    pub fn start(name: &str, mut step: impl FnMut() + Send + 'static) -> io::Result<Self> {
        let is_over = Arc::<AtomicBool>::default();
        let seen = Arc::clone(&is_over);
        let thread = Builder::new().name(name.to_owned()).spawn(move || {
            while !seen.load(Relaxed) {
                step();
            }
        })?;
        Ok(Self { is_over, thread: Some(thread) })
    }
}

impl Drop for Repeating {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
