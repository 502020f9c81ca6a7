//! The gateways: their tunnel, and how it is applied and undone.
