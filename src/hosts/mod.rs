//! Host-to-host throughput with iperf3.
