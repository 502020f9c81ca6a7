//! What the gateways themselves saw of a trial.
