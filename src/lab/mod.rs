//! Disposable topologies in namespaces and virtual machines.
