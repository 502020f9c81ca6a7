//! The man pages and completions that packages carry.

mod common;

use std::fs;

#[test]
fn every_command_in_the_help_has_a_page_and_is_completed() {
    let share = tempfile::tempdir().unwrap();
    common::succeed(common::equilibrium().arg("manual").arg(share.path()));
    let read = |name: &str| fs::read_to_string(share.path().join(name)).expect(name);

    let help = common::succeed(common::equilibrium().arg("--help"));
    let table = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let names = table.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands: Vec<&str> = names.filter(|name| !["", "help"].contains(name)).collect();
    assert!(commands.contains(&"demo") && !commands.contains(&"manual"), "{commands:?}");

    assert!(read("man/man1/equilibrium.1").contains(r"\-\-trial\-seconds"));
    for command in commands {
        assert!(read(&format!("man/man1/equilibrium-{command}.1")).contains(".SH SYNOPSIS"));
        for script in [
            "bash-completion/completions/equilibrium",
            "fish/vendor_completions.d/equilibrium.fish",
            "zsh/vendor-completions/_equilibrium",
        ] {
            assert!(read(script).contains(command), "{script} lacks {command}");
        }
    }
}

#[test]
fn a_folder_that_cannot_be_written_is_named() {
    let message = common::error(common::equilibrium().args(["manual", "/dev/null/share"]));
    assert!(message.contains("cannot write to /dev/null/share"), "{message}");
}
