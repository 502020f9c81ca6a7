//! CPU and IRQ placement on the gateways.
