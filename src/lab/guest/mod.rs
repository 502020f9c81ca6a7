//! Gateways as QEMU guests that run Debian's kernel and programs.

mod image;
mod initramfs;
mod qemu;
mod ssh;

pub use image::Image;
pub use qemu::{Guest, kvm_boots};
pub use ssh::prepare as prepare_ssh;
