//! The `equilibrium` command.

fn main() -> std::process::ExitCode {
    equilibrium::run_command_line()
}
